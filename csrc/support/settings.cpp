#include "support/settings.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <mutex>
#include <stdexcept>

#include "support/text.h"

namespace jitfuse {
namespace {

struct Overrides {
  std::mutex mutex;
  std::map<std::string, std::string> values;
};

Overrides& overrides() {
  static auto& all = *new Overrides();  // threads may outlive static destructors
  return all;
}

std::string raw_setting(const char* name) {
  const std::lock_guard lock(overrides().mutex);
  if (const auto found = overrides().values.find(name); found != overrides().values.end()) {
    return found->second;
  }
  const char* raw = std::getenv(name);
  return raw != nullptr ? raw : "";
}

}  // namespace

void override_settings(std::map<std::string, std::string> values) {
  const std::lock_guard lock(overrides().mutex);
  overrides().values = std::move(values);
}

std::optional<std::string> text_setting(const char* name) {
  const std::string text = raw_setting(name);
  constexpr const char* kSpaces = " \t\r\n";
  const size_t first = text.find_first_not_of(kSpaces);
  if (first == std::string::npos) {
    return std::nullopt;
  }
  return text.substr(first, text.find_last_not_of(kSpaces) - first + 1);
}

bool flag_setting(const char* name) {
  const std::string given = text_setting(name).value_or("0");
  const std::string word = lower_case(given);
  if (word == "1" || word == "true" || word == "on" || word == "yes") {
    return true;
  }
  if (word == "0" || word == "false" || word == "off" || word == "no") {
    return false;
  }
  throw std::invalid_argument(
      str(name, " is \"", given, "\", but must be 1, true, on or yes, or 0, false, off or no"));
}

std::optional<int64_t> number_setting(const char* name, int64_t least) {
  const auto text = text_setting(name);
  if (!text) {
    return std::nullopt;
  }
  const char* const last = text->data() + text->size();
  int64_t number = 0;
  if (std::from_chars(text->data(), last, number).ptr != last || number < least) {
    throw std::invalid_argument(
        str(name, " is \"", *text, "\", but must be a whole number of at least ", least));
  }
  return number;
}

std::vector<std::string> list_setting(const char* name) {
  std::string text = lower_case(raw_setting(name));
  std::ranges::replace(text, ',', ' ');
  return words(text);
}

std::filesystem::path path_setting(const char* name) {
  std::string text = text_setting(name).value_or("");
  if (text == "~" || text.starts_with("~/")) {
    text.replace(0, 1, text_setting("HOME").value_or("~"));
  }
  return text.empty() ? std::filesystem::path() : std::filesystem::absolute(text);
}

}  // namespace jitfuse
