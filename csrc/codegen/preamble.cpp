#include "codegen/preamble.h"

#include <algorithm>
#include <cctype>
#include <regex>
#include <unordered_set>

#include "support/text.h"

namespace jitfuse::codegen {
namespace {

using Names = std::unordered_set<std::string_view>;

struct Helper {
  bool hardware = false;  ///< the emulator has its own
  std::string text;
  Names names;  ///< these two are views of the text
  Names mentions;
};

/// The identifiers of `code`, outside comments.
Names identifiers(std::string_view code) {
  const auto is_letter = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  Names found;
  while (!code.empty()) {
    const std::string_view word(code.begin(), std::ranges::find_if_not(code, is_letter));
    if (!word.empty()) {
      found.insert(word);
    }
    code.remove_prefix(code.starts_with("//") ? std::min(code.find('\n'), code.size())
                                              : std::max<size_t>(word.size(), 1));
  }
  return found;
}

std::vector<Helper> read_helpers() {
  const std::regex heading(R"(^/// \w+(, \w+)*:)");
  std::vector<Helper> helpers;
  for (const std::string_view file :
       {"hardware.cuh", "tensor_cores.cuh", "floats.cuh", "integers.cuh", "memory.cuh",
        "atomics.cuh", "special.cuh", "random.cuh", "accumulators.cuh", "collectives.cuh",
        "matmul.cuh", "warpgroups.cuh", "layer.cuh", "attention.cuh", "resident.cuh"}) {
    const size_t older = helpers.size();
    std::istringstream lines(embedded_file(file));
    for (std::string line; std::getline(lines, line);) {
      if (line.starts_with("///") && std::regex_search(line, heading)) {
        helpers.push_back({file == "hardware.cuh" || file == "tensor_cores.cuh"});
      }
      if (helpers.size() > older) {
        helpers.back().text += line + '\n';
      }
    }
    helpers.back().text += '\n';
  }
  for (Helper& helper : helpers) {
    const std::string_view text = helper.text;
    helper.names = identifiers(text.substr(4, text.find(':') - 4));
    helper.mentions = identifiers(text);
  }
  return helpers;
}

}  // namespace

std::string preamble_for(const std::string& code) {
  static const std::vector<Helper> helpers = read_helpers();
  Names mentioned = identifiers(code);
  std::string hardware;
  std::string portable;
  for (auto helper = helpers.rbegin(); helper != helpers.rend(); ++helper) {
    if (std::ranges::any_of(helper->names,
                            [&](std::string_view name) { return mentioned.contains(name); })) {
      mentioned.insert(helper->mentions.begin(), helper->mentions.end());
      (helper->hardware ? hardware : portable).insert(0, helper->text);
    }
  }
  return str("#ifndef JITFUSE_EMULATOR\n\n", hardware, "#endif\n\n", portable);
}

}  // namespace jitfuse::codegen
