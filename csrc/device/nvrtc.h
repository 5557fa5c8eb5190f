#pragma once

#include <string>

namespace jitfuse::device {

/// NVRTC's version, such as "13.0", or an empty text if it cannot be loaded.
std::string nvrtc_version();

struct CompileOptions {
  std::string file = "kernel.cu";  ///< what the log and the line information call the source
  bool line_info = false;
  bool force_ptx = false;
  bool verbose = false;
};

struct Compiled {
  std::string cubin;  ///< empty if NVRTC does not know the GPU, or with `force_ptx`
  std::string ptx;    ///< in that case, for the newest older GPU; otherwise only with `verbose`
  std::string log;    ///< with `verbose`, it has what ptxas says

  const std::string& image() const { return cubin.empty() ? ptx : cubin; }
};

/// For `architecture`, which is 90 for sm_90. Needs no GPU. Fails with the compiler's log.
Compiled compile_with_nvrtc(const std::string& source, int architecture,
                            const CompileOptions& settings = {});

/// All that decides what NVRTC makes of a source.
std::string nvrtc_recipe(int architecture, const CompileOptions& settings);

/// What it would compile for, such as "sm_90" or "compute_120".
std::string nvrtc_target(int architecture, bool force_ptx);

/// Machine code as text. Fails if there is no nvdisasm.
std::string disassemble(const std::string& cubin);

}  // namespace jitfuse::device
