// The settings for finding out what jitfuse does. docs/debugging.md describes each.
#pragma once

#include <bitset>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <set>
#include <string>

namespace jitfuse {

enum class Dump : uint8_t {
  fusion_ir_math,
  fusion_ir,
  segments,
  schedule,
  kernel_ir,
  cuda_kernel,
  ptx,
  cubin,
  sass,
  ptxas,
  launch_params,
  bank_conflict,
  guards,
  device,
  timing,
};

constexpr size_t kDumps = static_cast<size_t>(Dump::timing) + 1;

std::string name_of(Dump stage);

struct Debugging {
  std::bitset<kDumps> printed;
  std::bitset<kDumps> filed;  ///< in `folder`, for each kernel
  std::filesystem::path folder;
  std::filesystem::path file;  ///< of the debug stream, without the process id
  bool buffered = false;
  bool shows_unused = false;
  bool verifies = false;
  bool synchronizes = false;
  bool line_info = false;
  bool uses_edited = false;
  bool unswizzled = false;
  std::set<std::string> excluded;
  std::optional<int64_t> max_blocks;
  std::optional<int64_t> max_threads;

  bool prints(Dump stage) const { return printed[static_cast<size_t>(stage)]; }
  bool files(Dump stage) const { return filed[static_cast<size_t>(stage)]; }
  bool wants(Dump stage) const { return prints(stage) || files(stage); }
  /// Whether each launch has to be made by itself.
  bool watches_launches() const { return synchronizes || prints(Dump::launch_params); }

  bool operator==(const Debugging&) const = default;
};

/// As the settings were at the last `read_debugging`. The reference stays valid.
const Debugging& debugging();

/// Throws std::invalid_argument, and changes nothing, if a setting has a bad value.
void read_debugging();

}  // namespace jitfuse
