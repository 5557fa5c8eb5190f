#include "torchscript/reproducer.h"

#include <torch/csrc/jit/api/module.h>

#include "eager/routines.h"
#include "inspect/case.h"
#include "torchscript/backend.h"

namespace jitfuse::torchscript {
namespace {

namespace fs = std::filesystem;
namespace jit = torch::jit;

/// Its `forward` takes nothing, and runs the region on attributes.
jit::Module module_for(jit::Graph& region, const Incident& incident, const Settings& settings) {
  jit::Module module("Case");
  const auto graph = std::make_shared<jit::Graph>();
  jit::Value* self = graph->addInput("self")->setType(module.type());
  std::vector<jit::Value*> arguments;
  for (const jit::Value* input : region.inputs()) {
    const std::string name = str("argument_", arguments.size());
    module.register_attribute(name, c10::unshapedType(input->type()),
                              incident.arguments[arguments.size()]);
    arguments.push_back(graph->insertGetAttr(self, name));
  }
  graph->registerOutput(
      graph->insertNode(graph->createTuple(insertGraph(*graph, region, arguments)))->output());
  module.type()->addMethod(module._ivalue()->compilation_unit()->create_function(
      c10::QualifiedName(*module.type()->name(), "forward"), graph));

  c10::List<std::optional<at::Tensor>> gradients;
  for (const at::Tensor& gradient : incident.gradients) {
    gradients.push_back(gradient.defined() ? std::optional(gradient) : std::nullopt);
  }
  for (const auto& [name, value] : std::map<std::string, IValue>{
           {"settings", variables_of(settings, state())},
           {"arguments", std::ssize(arguments)},
           {"writes", incident.writes},
           {"grad_mode", incident.grad_mode},
           {"gradients", gradients},
           {"order", incident.order},
           {"tf32", LibrarySettings::current(c10::kCPU).allowed.tf32.matmuls}}) {
    module.register_attribute(name, value.type(), value);
  }
  return module;
}

}  // namespace

fs::path write_reproducer(const std::shared_ptr<jit::Graph>& graph, const Incident& incident,
                          const Settings& settings) {
  return write_case("case.pt", settings, [&](const fs::path& file) {
    module_for(*graph, incident, settings).save(file.string());
  });
}

}  // namespace jitfuse::torchscript
