#include "support/settings.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <list>
#include <mutex>

#include "support/counters.h"
#include "support/debug_stream.h"
#include "support/fork_and_exit.h"

namespace jitfuse {
namespace {

std::string trimmed(const std::string& text) {
  constexpr const char* kSpaces = " \t\r\n";
  const size_t first = std::min(text.find_first_not_of(kSpaces), text.size());
  return text.substr(first, text.find_last_not_of(kSpaces) + 1 - first);
}

std::string environment(const std::string& variable) {
  const char* raw = std::getenv(variable.c_str());
  return trimmed(raw != nullptr ? raw : "");
}

std::string stages_help() {
  const auto line = [](const auto& each) { return str("  ", each.first, ": ", each.second, '\n'); };
  return str("JITFUSE_DUMP takes a list of:\n", join(dump_stages(), "", line),
             "  all: all but passes\n  help: this list\n");
}

/// One variable's text, and the ways to read it. A blank one is unset.
struct Typed {
  std::string variable;
  std::string text;

  [[noreturn]] void refuse(const std::string& why) const {
    throw std::invalid_argument(str(variable, " is \"", text, "\", ", why));
  }

  /// Which of the `choices` it is, in any letter case.
  size_t choice(const std::vector<std::string>& choices, const char* allowed) const {
    const auto found = std::ranges::find(choices, lower_case(text));
    if (found == choices.end()) {
      refuse(str("but must be ", allowed));
    }
    return found - choices.begin();
  }

  bool flag(bool unset = false) const {
    return text.empty() ? unset
                        : choice(words("1 true on yes 0 false off no"),
                                 "1, true, on or yes, or 0, false, off or no") < 4;
  }

  Settings::Ground ground() const {
    return Settings::Ground(
        text.empty() ? 0 : choice({"foreground", "background"}, "foreground or background"));
  }

  Settings::Bound number(int64_t least, size_t prefix = 0, const char* kind = nullptr) const {
    int64_t value = 0;
    const char* const last = text.data() + text.size();
    if (text.empty()) {
      return std::nullopt;
    }
    if (std::from_chars(text.data() + prefix, last, value).ptr != last || value < least) {
      refuse("but must be " + (kind != nullptr ? kind : str("a whole number of at least ", least)));
    }
    return value;
  }

  Settings::Bound architecture() const {
    const std::string word = lower_case(text);
    return number(75,
                  word.starts_with("sm_")  ? 3
                  : word.starts_with("sm") ? 2
                                           : 0,
                  "an architecture from 75 on, such as 80 or sm_86");
  }

  Settings::Names names() const {
    std::string spaced = lower_case(text);
    std::ranges::replace(spaced, ',', ' ');
    const std::vector<std::string> all = words(spaced);
    return {all.begin(), all.end()};
  }

  Settings::Stages stages() const {
    Settings::Names left = names();
    const bool all = left.erase("all") > 0;
    Settings::Stages chosen;
    for (size_t at = 0; at < chosen.size(); ++at) {
      chosen[at] = left.erase(dump_stages()[at].first) > 0 || (all && Dump(at) != Dump::passes);
    }
    if (left.erase("help"); !left.empty()) {
      throw std::invalid_argument(
          str(variable, " has the unknown name \"", *left.begin(), "\". ", stages_help()));
    }
    return chosen;
  }

  /// With a leading `~` or `~user` expanded.
  std::string program(const char* unset) const {
    if (!text.starts_with('~')) {
      return text.empty() ? unset : text;
    }
    const std::string user = text.substr(1, text.find('/') - 1);
    std::string home = user.empty() ? environment("HOME") : "";
    if (home.empty()) {
      const BriefLock lock;  // for the C library's one record
      const passwd* record = user.empty() ? getpwuid(geteuid()) : getpwnam(user.c_str());
      if (record == nullptr) {
        refuse("which begins with the home of no user");
      }
      home = record->pw_dir;
    }
    return home + text.substr(1 + user.size());
  }

  Settings::Path path(const char* unset = "") const {
    return text.empty() ? unset : std::filesystem::absolute(program(""));
  }

  /// It is made if it is not there.
  Settings::Path folder() const {
    std::error_code error;
    if (!text.empty() && !std::filesystem::create_directories(path(), error) && error) {
      refuse("which cannot be made: " + error.message());
    }
    return path();
  }
};

const Settings& parse(SettingTexts texts, const Settings* base) {
  Settings read{.texts = texts, .base = base};
#define SETTING(name, type, reader, scope, description) \
  read.name = Typed{variable_of(#name), trimmed(texts[#name])}.reader;
#include "support/settings.def"
  if (!read.dump_dir.empty()) {
    read.filed = read.dump.any() ? read.dump : Typed{"", "cuda_kernel ptx cubin"}.stages();
  } else if (read.use_edited) {
    throw std::invalid_argument("JITFUSE_USE_EDITED needs JITFUSE_DUMP_DIR, where the sources are");
  }
  const auto foreign = [](const char* variable) { return Typed{variable, environment(variable)}; };
  const Settings::Path home = foreign("HOME").path();
  read.cuda_home = foreign("CUDA_HOME").path("/usr/local/cuda");
  read.user_cache = foreign("XDG_CACHE_HOME").path(home.empty() ? "" : (home / ".cache").c_str());

  static auto& all = *new std::list<Settings>();  // other threads may still be reading any of them
  const BriefLock lock;
  const auto known = std::ranges::find(all, read);
  return known != all.end() ? *known : all.emplace_back(std::move(read));
}

std::atomic<const Settings*> published = nullptr;

/// Reads the environment under the layers as `change` leaves them, and keeps those if all is well.
void reread(const std::function<void(SettingTexts& switches, SettingTexts& configured)>& change) {
  static std::mutex mutex;
  static auto& layers = *new std::pair<SettingTexts, SettingTexts>();
  static bool has_helped = false;
  const std::lock_guard lock(mutex);
  auto [switches, configured] = layers;
  change(switches, configured);
  SettingTexts texts = configured;
  texts.insert(switches.begin(), switches.end());
  for (const SettingInfo& each : setting_table()) {
    texts.try_emplace(each.name, environment(variable_of(each.name)));
  }
  const Settings& read = parse(texts, nullptr);
  direct_debug_stream(read.dump_file, read.dump_buffered);
  report_at_exit(read.report);
  layers = {switches, configured};
  published = &read;
  if (const bool helps = Typed{"", texts["dump"]}.names().contains("help");
      !std::exchange(has_helped, helps) && helps) {
    say("help", stages_help());
  }
}

}  // namespace

const std::vector<std::pair<std::string, std::string>>& dump_stages() {
  static const auto& all = *new std::vector<std::pair<std::string, std::string>>{
#define STAGE(name, shows) {#name, shows},
#include "support/stages.def"
  };
  return all;
}

const std::vector<SettingInfo>& setting_table() {
  static const auto& all = *new std::vector<SettingInfo>{
#define SETTING(name, type, reader, scope, text) {#name, #type, SettingInfo::Scope::scope, text},
#include "support/settings.def"
  };
  return all;
}

std::string variable_of(std::string name) {
  std::ranges::transform(name, name.begin(), [](char c) { return c == '_' ? c : c - 'a' + 'A'; });
  return "JITFUSE_" + name;
}

const Settings& process_settings() {
  if (published.load(std::memory_order_acquire) == nullptr) {
    read_environment();
  }
  return *published.load(std::memory_order_acquire);
}

void configure(SettingTexts texts) {
  reread([&](auto& /*switches*/, auto& configured) { configured = std::move(texts); });
}

void set_switch(const std::string& name, bool on) {
  reread([&](auto& switches, auto& /*configured*/) { switches[name] = on ? "1" : "0"; });
}

void read_environment() {
  reread([](auto& switches, auto& /*configured*/) {
    std::erase_if(switches,
                  [](auto& each) { return !environment(variable_of(each.first)).empty(); });
  });
}

RegionSettings::RegionSettings(SettingTexts own) : own_(std::make_shared<Own>(std::move(own))) {
  for (const auto& [name, text] : own_->texts) {
    const auto found = std::ranges::find(setting_table(), name, &SettingInfo::name);
    if (found == setting_table().end() || found->scope != SettingInfo::Scope::Region) {
      throw std::invalid_argument(str('"', name, "\" is no setting that one model can choose"));
    }
  }
  current();
}

const Settings& RegionSettings::current() const {
  const Settings& base = process_settings();
  const Settings* merged = own_ ? own_->merged.load() : &base;
  if (own_ && (merged == nullptr || merged->base != &base)) {
    SettingTexts texts = own_->texts;
    texts.insert(base.texts.begin(), base.texts.end());
    own_->merged = merged = &parse(std::move(texts), &base);
  }
  return *merged;
}

}  // namespace jitfuse
