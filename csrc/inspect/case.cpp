#include "inspect/case.h"

#include <ATen/core/ivalue.h>

#include "support/process.h"
#include "support/text.h"

namespace jitfuse {

c10::Dict<std::string, std::string> variables_of(const Settings& settings, State state) {
  c10::Dict<std::string, std::string> all;
  for (const std::string& name :
       words("max_arch max_blocks max_threads no_swizzle line_info use_edited save_as_eager")) {
    all.insert(variable_of(name), settings.texts.at(name));
  }
  all.insert("JITFUSE_DUMP_DIR", settings.dump_dir.string());
  all.insert("JITFUSE_EMULATE", state == State::Emulating ? "1" : "0");
  return all;
}

std::filesystem::path write_case(const std::string& name, const Settings& settings,
                                 const std::function<void(const std::filesystem::path&)>& save) {
  constexpr std::string_view kScript =
      R"("""Makes the call in which jitfuse's verification found a difference. It exits with 1 if that is still there."""

import pathlib
import sys

import jitfuse.reproduce

sys.exit(jitfuse.reproduce.run(pathlib.Path(__file__).with_name(")";
  const std::filesystem::path& dumps = settings.dump_dir;
  const std::filesystem::path folder = make_unique_folder(
      dumps.empty() ? std::filesystem::temp_directory_path() : dumps, "jitfuse-difference");
  save(folder / name);
  write_file(folder / "reproduce.py", str(kScript, name, "\")))\n"));
  return folder / "reproduce.py";
}

}  // namespace jitfuse
