#include "support/settings.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <mutex>
#include <stdexcept>

#include "support/brief_lock.h"
#include "support/text.h"

namespace jitfuse {
namespace {

std::map<std::string, std::string>& overrides() {
  static auto& all =
      *new std::map<std::string, std::string>();  // threads may outlive static destructors
  return all;
}

std::string raw_setting(const char* name) {
  const BriefLock lock;
  if (const auto found = overrides().find(name); found != overrides().end()) {
    return found->second;
  }
  const char* raw = std::getenv(name);
  return raw != nullptr ? raw : "";
}

}  // namespace

void override_settings(std::map<std::string, std::string> values) {
  const BriefLock lock;
  overrides() = std::move(values);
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

std::string with_home(std::string path) {
  if (!path.starts_with('~')) {
    return path;
  }
  const std::string user = path.substr(1, path.find('/') - 1);
  std::optional<std::string> home = user.empty() ? text_setting("HOME") : std::nullopt;
  if (!home) {
    const BriefLock lock;  // for the C library's one record
    const passwd* record = user.empty() ? getpwuid(geteuid()) : getpwnam(user.c_str());
    if (record == nullptr) {
      throw std::invalid_argument(str("the path \"", path, "\" begins with the home of no user"));
    }
    home = record->pw_dir;
  }
  return path.replace(0, 1 + user.size(), *home);
}

std::filesystem::path path_setting(const char* name) {
  const std::string text = with_home(text_setting(name).value_or(""));
  return text.empty() ? std::filesystem::path() : std::filesystem::absolute(text);
}

}  // namespace jitfuse
