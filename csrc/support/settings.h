#pragma once

#include <atomic>
#include <bitset>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace jitfuse {

/// What a call of a region may fuse: nothing, CUDA tensors, or CPU tensors too, in the emulator.
enum class State : uint8_t { Off, On, Emulating };

enum class Dump : uint8_t {
#define STAGE(name, shows) name,
#include "support/stages.def"
};

/// The name of each stage, and what it shows.
const std::vector<std::pair<std::string, std::string>>& dump_stages();
inline const std::string& name_of(Dump stage) { return dump_stages()[size_t(stage)].first; }

/// Settings as they are typed, by their names in settings.def.
using SettingTexts = std::map<std::string, std::string>;

/// The value of every setting. One that `process_settings` or a region gives lives for good.
struct Settings {
  enum class Ground : uint8_t { Foreground, Background };
  using Path = std::filesystem::path;  ///< absolute, or empty
  using Bound = std::optional<int64_t>;
  using Stages = std::bitset<size_t(Dump::timing) + 1>;
  using Names = std::set<std::string>;

#define SETTING(name, type, reader, scope, description) type name = {};
#include "support/settings.def"

  Stages filed;  ///< in `dump_dir`, for each kernel
  Path cuda_home;
  Path user_cache;  ///< the folder for all programs' caches
  SettingTexts texts;
  const Settings* base = nullptr;  ///< of a region's own: the process's, which they lie over

  bool prints(Dump stage) const { return dump[size_t(stage)]; }
  bool files(Dump stage) const { return filed[size_t(stage)]; }
  bool operator==(const Settings&) const = default;
};

struct SettingInfo {
  /// Who can choose it: the environment alone, `configure` too, or also one region for itself.
  enum class Scope : uint8_t { Enable, Process, Region };

  std::string name;
  std::string type;
  Scope scope;
  std::string description;
};
const std::vector<SettingInfo>& setting_table();
std::string variable_of(std::string name);

/// As they were last read: the environment, under the switches, under what is configured.
const Settings& process_settings();

// These read them again. They throw std::invalid_argument, which names a bad value.

void configure(SettingTexts texts);
void set_switch(const std::string& name, bool on);
/// Each variable that is set takes the place of its switch.
void read_environment();

/// What a region goes by: its own settings, over the process's as they are at each call.
class RegionSettings {
 public:
  RegionSettings() = default;
  /// Throws std::invalid_argument for a bad value, or a name that no region can choose.
  explicit RegionSettings(SettingTexts own);

  const Settings& current() const;

 private:
  struct Own {
    SettingTexts texts;
    std::atomic<const Settings*> merged;
  };
  std::shared_ptr<Own> own_;
};

}  // namespace jitfuse
