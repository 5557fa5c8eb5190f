#include "codegen/preamble.h"

#include <algorithm>
#include <cctype>
#include <regex>
#include <set>

#include "codegen/embedded.h"
#include "support/text.h"

namespace jitfuse::codegen {
namespace {

struct Helper {
  bool hardware = false;  ///< the emulator has its own
  std::set<std::string> names;
  std::string text;
};

/// The identifiers of `code`, outside comments.
std::set<std::string> identifiers(const std::string& code) {
  std::set<std::string> found;
  std::istringstream lines(code);
  for (std::string line; std::getline(lines, line);) {
    line = line.substr(0, line.find("//"));
    std::replace_if(
        line.begin(), line.end(), [](unsigned char c) { return std::isalnum(c) == 0 && c != '_'; },
        ' ');
    for (std::string& word : words(line)) {
      found.insert(std::move(word));
    }
  }
  return found;
}

std::vector<Helper> read_helpers() {
  const std::regex heading(R"(^/// \w+(, \w+)*:)");
  std::vector<Helper> helpers;
  for (const std::string_view file :
       {"hardware.cuh", "floats.cuh", "integers.cuh", "memory.cuh", "atomics.cuh", "special.cuh",
        "random.cuh", "accumulators.cuh", "collectives.cuh", "products.cuh"}) {
    const size_t older = helpers.size();
    std::istringstream lines(embedded_file(file));
    for (std::string line; std::getline(lines, line);) {
      if (std::regex_search(line, heading)) {
        helpers.push_back(
            {file == "hardware.cuh", identifiers(line.substr(4, line.find(':') - 4)), {}});
      }
      if (helpers.size() > older) {
        helpers.back().text += line + '\n';
      }
    }
    helpers.back().text += '\n';
  }
  return helpers;
}

}  // namespace

std::string preamble_for(const std::string& code) {
  static const std::vector<Helper> helpers = read_helpers();
  std::set<std::string> mentioned = identifiers(code);
  std::string hardware;
  std::string portable;
  for (auto helper = helpers.rbegin(); helper != helpers.rend(); ++helper) {
    if (std::any_of(helper->names.begin(), helper->names.end(),
                    [&](const std::string& name) { return mentioned.contains(name); })) {
      mentioned.merge(identifiers(helper->text));
      (helper->hardware ? hardware : portable).insert(0, helper->text);
    }
  }
  return str("#ifndef JITFUSE_EMULATOR\n\n", hardware, "#endif\n\n", portable);
}

}  // namespace jitfuse::codegen
