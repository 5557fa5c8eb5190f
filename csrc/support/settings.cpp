#include "support/settings.h"

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <stdexcept>

#include "support/text.h"

namespace jitfuse {

std::optional<std::string> text_setting(const char* name) {
  const char* raw = std::getenv(name);
  const std::string text = raw != nullptr ? raw : "";
  constexpr const char* kSpaces = " \t\r\n";
  const size_t first = text.find_first_not_of(kSpaces);
  if (first == std::string::npos) {
    return std::nullopt;
  }
  return text.substr(first, text.find_last_not_of(kSpaces) - first + 1);
}

bool flag_setting(const char* name) {
  const std::string given = text_setting(name).value_or("0");
  std::string word = given;
  std::transform(word.begin(), word.end(), word.begin(),
                 [](unsigned char letter) { return std::tolower(letter); });
  if (word == "1" || word == "true" || word == "on" || word == "yes") {
    return true;
  }
  if (word == "0" || word == "false" || word == "off" || word == "no") {
    return false;
  }
  throw std::invalid_argument(
      str(name, " is \"", given, "\", but must be 1, true, on or yes, or 0, false, off or no"));
}

}  // namespace jitfuse
