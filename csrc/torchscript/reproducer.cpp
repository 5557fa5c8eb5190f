#include "torchscript/reproducer.h"

#include <torch/csrc/jit/api/module.h>

#include "eager/routines.h"
#include "support/process.h"
#include "torchscript/backend.h"

namespace jitfuse::torchscript {
namespace {

namespace fs = std::filesystem;
namespace jit = torch::jit;

constexpr std::string_view kScript =
    R"("""Makes the call in which jitfuse's verification found a difference. It exits with 1 if that is still there."""

import pathlib
import sys

import jitfuse.reproduce

sys.exit(jitfuse.reproduce.run(pathlib.Path(__file__).with_name("case.pt")))
)";

/// Those that change which kernels run.
c10::Dict<std::string, std::string> variables_of(const Settings& settings) {
  c10::Dict<std::string, std::string> all;
  for (const std::string& name :
       words("max_arch max_blocks max_threads no_swizzle line_info use_edited save_as_eager")) {
    all.insert(variable_of(name), settings.texts.at(name));
  }
  all.insert("JITFUSE_DUMP_DIR", settings.dump_dir.string());
  all.insert("JITFUSE_EMULATE", state() == State::Emulating ? "1" : "0");
  return all;
}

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
  for (const auto& [name, value] :
       std::map<std::string, IValue>{{"settings", variables_of(settings)},
                                     {"arguments", std::ssize(arguments)},
                                     {"writes", incident.writes},
                                     {"grad_mode", incident.grad_mode},
                                     {"gradients", gradients},
                                     {"order", incident.order},
                                     {"tf32", LibrarySettings::current(c10::kCPU).tf32.matmuls}}) {
    module.register_attribute(name, value.type(), value);
  }
  return module;
}

}  // namespace

fs::path write_reproducer(const std::shared_ptr<jit::Graph>& graph, const Incident& incident,
                          const Settings& settings) {
  const fs::path& dumps = settings.dump_dir;
  const fs::path folder =
      make_unique_folder(dumps.empty() ? fs::temp_directory_path() : dumps, "jitfuse-difference");
  module_for(*graph, incident, settings).save((folder / "case.pt").string());
  write_file(folder / "reproduce.py", kScript);
  return folder / "reproduce.py";
}

}  // namespace jitfuse::torchscript
