#include "script/reproducer.h"

#include <torch/csrc/jit/api/module.h>

#include "script/backend.h"
#include "script/library.h"
#include "support/debugging.h"
#include "support/process.h"
#include "support/settings.h"

namespace jitfuse::script {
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
c10::Dict<std::string, std::string> settings() {
  c10::Dict<std::string, std::string> all;
  for (const char* name : {"JITFUSE_MAX_ARCH", "JITFUSE_MAX_BLOCKS", "JITFUSE_MAX_THREADS",
                           "JITFUSE_NO_SWIZZLE", "JITFUSE_LINE_INFO", "JITFUSE_USE_EDITED"}) {
    all.insert(name, text_setting(name).value_or(""));
  }
  all.insert("JITFUSE_DUMP_DIR", debugging().folder.string());
  all.insert("JITFUSE_EMULATE", state() == State::Emulating ? "1" : "0");
  all.insert("JITFUSE_SAVE_AS_EAGER", saves_as_eager() ? "1" : "0");
  return all;
}

/// Its `forward` takes nothing, and runs the region on attributes.
jit::Module module_for(const Incident& incident) {
  jit::Module module("Case");
  const auto graph = std::make_shared<jit::Graph>();
  jit::Value* self = graph->addInput("self")->setType(module.type());
  std::vector<jit::Value*> arguments;
  for (const jit::Value* input : incident.graph->inputs()) {
    const std::string name = str("argument_", arguments.size());
    module.register_attribute(name, c10::unshapedType(input->type()),
                              incident.arguments[arguments.size()]);
    arguments.push_back(graph->insertGetAttr(self, name));
  }
  graph->registerOutput(
      graph->insertNode(graph->createTuple(insertGraph(*graph, *incident.graph, arguments)))
          ->output());
  module.type()->addMethod(module._ivalue()->compilation_unit()->create_function(
      c10::QualifiedName(*module.type()->name(), "forward"), graph));

  c10::List<std::optional<at::Tensor>> gradients;
  for (const at::Tensor& gradient : incident.gradients) {
    gradients.push_back(gradient.defined() ? std::optional(gradient) : std::nullopt);
  }
  for (const auto& [name, value] :
       std::map<std::string, IValue>{{"settings", settings()},
                                     {"arguments", std::ssize(arguments)},
                                     {"writes", incident.writes},
                                     {"grad_mode", incident.grad_mode},
                                     {"gradients", gradients},
                                     {"order", incident.order},
                                     {"tf32", LibrarySettings::current(c10::kCPU).tf32.products}}) {
    module.register_attribute(name, value.type(), value);
  }
  return module;
}

}  // namespace

fs::path write_reproducer(const Incident& incident) {
  const fs::path& dumps = debugging().folder;
  const fs::path folder =
      make_unique_folder(dumps.empty() ? fs::temp_directory_path() : dumps, "jitfuse-difference");
  module_for(incident).save((folder / "case.pt").string());
  write_file(folder / "reproduce.py", kScript);
  return folder / "reproduce.py";
}

}  // namespace jitfuse::script
