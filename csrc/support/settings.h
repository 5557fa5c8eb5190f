#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace jitfuse {

/// From now on these stand in for the environment variables of the same names.
void override_settings(std::map<std::string, std::string> values);

/// An environment variable without surrounding spaces, or nothing if it is unset or blank.
std::optional<std::string> text_setting(const char* name);

/// An environment variable as a switch: 1, true, on, yes or their opposites in any letter case.
/// Unset is off. Any other value throws std::invalid_argument, which names it.
bool flag_setting(const char* name);

/// A whole number of at least `least`, or nothing if it is unset. Others throw likewise.
std::optional<int64_t> number_setting(const char* name, int64_t least);

/// The words of a list, in lower case. Commas and spaces separate them.
std::vector<std::string> list_setting(const char* name);

/// `path` with a leading `~` or `~user` expanded. It throws likewise if there is no such user.
std::string with_home(std::string path);

/// An absolute path, with a leading `~` expanded. It is empty if the variable is unset.
std::filesystem::path path_setting(const char* name);

}  // namespace jitfuse
