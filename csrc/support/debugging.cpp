#include "support/debugging.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <deque>
#include <mutex>
#include <stdexcept>
#include <utility>

#include "support/debug_stream.h"
#include "support/device.h"
#include "support/settings.h"

namespace jitfuse {
namespace {

struct Stage {
  const char* name;
  const char* shows;
};

constexpr std::array<Stage, kDumps> kStages{{
    {"fusion_ir_math", "the math of each plan and of each kernel"},
    {"fusion_ir", "a kernel's math with each tensor's splits, merges, swizzles and bindings"},
    {"segments", "how a plan is cut into kernels and library steps"},
    {"schedule", "how a kernel's loops map to the GPU"},
    {"kernel_ir", "a kernel's explicit loops and accesses"},
    {"cuda_kernel", "its CUDA source"},
    {"ptx", "its PTX"},
    {"cubin", "its binary, as a file in JITFUSE_DUMP_DIR"},
    {"sass", "its machine code, from nvdisasm"},
    {"ptxas", "its registers and spills"},
    {"launch_params", "grid, block, limits and arguments of each launch"},
    {"bank_conflict", "the ways of conflict of each access to shared memory"},
    {"guards", "what a plan requires of a call, and why a new plan or kernel was needed"},
    {"device", "the GPU, driver, NVRTC and target, once"},
    {"timing", "how long tracing, fusing and compiling take"},
}};

std::string help() {
  return str("JITFUSE_DUMP takes a list of:\n",
             join(kStages, "",
                  [](const Stage& each) { return str("  ", each.name, ": ", each.shows, '\n'); }),
             "  all: all of these\n  help: this list\n");
}

std::bitset<kDumps> stages_named(const std::vector<std::string>& names) {
  std::bitset<kDumps> stages;
  for (const std::string& name : names) {
    const auto* const found = std::ranges::find(kStages, name, &Stage::name);
    if (found != kStages.end()) {
      stages.set(found - kStages.begin());
    } else if (name == "all") {
      stages.set();
    } else if (name != "help") {
      throw std::invalid_argument(
          str("JITFUSE_DUMP has the unknown name \"", name, "\". ", help()));
    }
  }
  return stages;
}

Debugging from_settings() {
  Debugging read{.printed = stages_named(list_setting("JITFUSE_DUMP")),
                 .folder = path_setting("JITFUSE_DUMP_DIR"),
                 .file = path_setting("JITFUSE_DUMP_FILE"),
                 .buffered = flag_setting("JITFUSE_DUMP_BUFFERED"),
                 .shows_unused = flag_setting("JITFUSE_DUMP_UNUSED"),
                 .verifies = flag_setting("JITFUSE_VERIFY"),
                 .synchronizes = flag_setting("JITFUSE_SYNC"),
                 .line_info = flag_setting("JITFUSE_LINE_INFO"),
                 .uses_edited = flag_setting("JITFUSE_USE_EDITED"),
                 .unswizzled = flag_setting("JITFUSE_NO_SWIZZLE"),
                 .max_blocks = number_setting("JITFUSE_MAX_BLOCKS", 1),
                 .max_threads = number_setting("JITFUSE_MAX_THREADS", kWarp)};
  for (std::string& name : list_setting("JITFUSE_EXCLUDE")) {
    read.excluded.insert(std::move(name));
  }
  if (read.folder.empty()) {
    if (read.uses_edited) {
      throw std::invalid_argument(
          "JITFUSE_USE_EDITED needs JITFUSE_DUMP_DIR, where the sources are");
    }
    return read;
  }
  read.filed = read.printed.any() ? read.printed : stages_named({"cuda_kernel", "ptx", "cubin"});
  std::error_code error;
  std::filesystem::create_directories(read.folder, error);
  if (error) {
    throw std::invalid_argument(
        str("JITFUSE_DUMP_DIR is ", read.folder, ", which cannot be made: ", error.message()));
  }
  return read;
}

std::atomic<const Debugging*> current = nullptr;

}  // namespace

std::string name_of(Dump stage) { return kStages[static_cast<size_t>(stage)].name; }

const Debugging& debugging() {
  static const auto& quiet = *new Debugging();
  const Debugging* read = current.load(std::memory_order_acquire);
  return read != nullptr ? *read : quiet;
}

void read_debugging() {
  static std::mutex mutex;
  static auto& all =
      *new std::deque<Debugging>();  // other threads may still be reading any of them
  static bool has_helped = false;
  const std::lock_guard lock(mutex);
  Debugging read = from_settings();
  direct_debug_stream(read.file, read.buffered);
  const auto known = std::ranges::find(all, read);
  current = known != all.end() ? &*known : &all.emplace_back(std::move(read));
  const bool helps = std::ranges::count(list_setting("JITFUSE_DUMP"), "help") > 0;
  if (!std::exchange(has_helped, helps) && helps) {
    say("help", help());
  }
}

}  // namespace jitfuse
