#include "device/nvrtc.h"

#include <cuda.h>
#include <nvrtc.h>

#include <algorithm>
#include <memory>
#include <regex>

#include "device/shared_library.h"
#include "support/error.h"
#include "support/process.h"
#include "support/settings.h"

namespace jitfuse::device {
namespace {

/// PyTorch's copy comes first, since that one is known to suit the driver.
std::vector<std::string> candidates() {
  if (const std::string chosen = process_settings().nvrtc; !chosen.empty()) {
    return {chosen};
  }
  const int major = CUDA_VERSION / 1000;
  const std::string file = str("libnvrtc.so.", major);
  std::vector<std::string> paths;
  if (const auto torch = SharedLibrary::folder_of("libc10.so")) {
    paths.push_back(str(*torch, "/../../nvidia/cu", major, "/lib/", file));
    paths.push_back(str(*torch, "/../../nvidia/cuda_nvrtc/lib/", file));
    // libtorch's archive has it beside its own libraries, perhaps with a hash in the name.
    const std::regex bundled(str(R"(libnvrtc(-[0-9a-f]+)?\.so\.)", major));
    std::error_code unreadable;
    for (const auto& each : std::filesystem::directory_iterator(*torch, unreadable)) {
      if (std::regex_match(each.path().filename().string(), bundled)) {
        paths.push_back(each.path());
      }
    }
  }
  paths.push_back(file);
  paths.push_back(str(process_settings().cuda_home.string(), "/lib64/", file));
  return paths;
}

struct Nvrtc {
  SharedLibrary library{"NVRTC", candidates()};
  JITFUSE_IMPORT(nvrtcVersion);
  JITFUSE_IMPORT(nvrtcGetErrorString);
  JITFUSE_IMPORT(nvrtcGetNumSupportedArchs);
  JITFUSE_IMPORT(nvrtcGetSupportedArchs);
  JITFUSE_IMPORT(nvrtcCreateProgram);
  JITFUSE_IMPORT(nvrtcDestroyProgram);
  JITFUSE_IMPORT(nvrtcCompileProgram);
  JITFUSE_IMPORT(nvrtcGetProgramLogSize);
  JITFUSE_IMPORT(nvrtcGetProgramLog);
  JITFUSE_IMPORT(nvrtcGetCUBINSize);
  JITFUSE_IMPORT(nvrtcGetCUBIN);
  JITFUSE_IMPORT(nvrtcGetPTXSize);
  JITFUSE_IMPORT(nvrtcGetPTX);
};

const Nvrtc& nvrtc() {
  static const Nvrtc loaded;
  return loaded;
}

void check(nvrtcResult result, const char* call) {
  ensure(result == NVRTC_SUCCESS, call, " failed with ", nvrtc().nvrtcGetErrorString(result));
}

std::pair<int, int> version() {
  std::pair<int, int> version;
  check(nvrtc().nvrtcVersion(&version.first, &version.second), "nvrtcVersion");
  return version;
}

int newest_known(int architecture) {
  int count = 0;
  check(nvrtc().nvrtcGetNumSupportedArchs(&count), "nvrtcGetNumSupportedArchs");
  std::vector<int> known(count);
  check(nvrtc().nvrtcGetSupportedArchs(known.data()), "nvrtcGetSupportedArchs");
  std::erase_if(known, [&](int each) { return each > architecture; });
  ensure(!known.empty(), "NVRTC ", nvrtc_version(), " cannot compile for a GPU as old as sm_",
         architecture);
  return *std::ranges::max_element(known);
}

using GetSize = nvrtcResult (*)(nvrtcProgram, size_t*);
using GetText = nvrtcResult (*)(nvrtcProgram, char*);

std::string fetch(nvrtcProgram program, GetSize get_size, GetText get_text) {
  size_t size = 0;
  check(get_size(program, &size), "reading NVRTC's output");
  std::string text(size, '\0');
  check(get_text(program, text.data()), "reading NVRTC's output");
  return text;
}

bool assembles(int architecture, bool force_ptx) {
  return newest_known(architecture) == architecture && !force_ptx;
}

std::vector<std::string> options_for(int architecture, const CompileOptions& settings) {
  // Every multiply-add is written out, so that the compiler cannot round one value in two ways.
  // Left to itself, NVRTC lifts the whole process's limit on the stack while it works.
  const char* own_instructions = architecture == 90 ? "a" : "";
  std::vector<std::string> options{
      "--gpu-architecture=" + nvrtc_target(architecture, settings.force_ptx) + own_instructions,
      "--std=c++17", "--fmad=false", "--modify-stack-limit=false"};
  if (version() >= std::pair(12, 4)) {
    options.emplace_back("--minimal");
  }
  if (settings.line_info) {
    options.emplace_back("--generate-line-info");
  }
  if (settings.verbose && assembles(architecture, settings.force_ptx)) {
    options.emplace_back("--ptxas-options=-v");
  }
  if (settings.verbose && version() >= std::pair(12, 9)) {
    options.emplace_back("--no-cache");  // a result from the driver's cache has no log
  }
  return options;
}

}  // namespace

std::string nvrtc_version() {
  try {
    const auto [major, minor] = version();
    return str(major, ".", minor);
  } catch (const Failure&) {
    return "";
  }
}

std::string nvrtc_target(int architecture, bool force_ptx) {
  return str(assembles(architecture, force_ptx) ? "sm_" : "compute_", newest_known(architecture));
}

std::string nvrtc_recipe(int architecture, const CompileOptions& settings) {
  const std::vector<std::string> options = options_for(architecture, settings);
  return str("NVRTC ", nvrtc_version(), ' ', join(options, " "), ' ',
             settings.line_info ? settings.file : "", '\n');
}

Compiled compile_with_nvrtc(const std::string& source, int architecture,
                            const CompileOptions& settings) {
  const Nvrtc& api = nvrtc();
  const bool is_known = assembles(architecture, settings.force_ptx);
  const std::vector<std::string> texts = options_for(architecture, settings);
  std::vector<const char*> options(texts.size());
  std::ranges::transform(texts, options.begin(),
                         [](const std::string& each) { return each.c_str(); });

  nvrtcProgram program = nullptr;
  check(
      api.nvrtcCreateProgram(&program, source.c_str(), settings.file.c_str(), 0, nullptr, nullptr),
      "nvrtcCreateProgram");
  const std::unique_ptr<nvrtcProgram, decltype(api.nvrtcDestroyProgram)> owner(
      &program, api.nvrtcDestroyProgram);
  const nvrtcResult result =
      api.nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data());
  const auto text = [&](GetSize get_size, GetText get_text) {
    const std::string terminated = fetch(program, get_size, get_text);
    return terminated.substr(0, terminated.find('\0'));
  };
  std::string log = text(api.nvrtcGetProgramLogSize, api.nvrtcGetProgramLog);
  ensure(result == NVRTC_SUCCESS, "nvrtcCompileProgram failed with ",
         api.nvrtcGetErrorString(result), ":\n", log);
  return {is_known ? fetch(program, api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN) : "",
          settings.verbose || !is_known ? text(api.nvrtcGetPTXSize, api.nvrtcGetPTX) : "",
          std::move(log)};
}

std::string disassemble(const std::string& cubin) {
  std::string program = "nvdisasm";
  for (const std::string& folder :
       {process_settings().cuda_home.string(),
        SharedLibrary::folder_of("libc10.so").value_or("") + "/../../triton/backends/nvidia"}) {
    if (const std::string path = folder + "/bin/nvdisasm"; std::filesystem::exists(path)) {
      program = path;
      break;
    }
  }
  const ScratchFolder folder;
  write_file(folder.file("kernel.cubin"), cubin);
  return run_program({program, "--print-code", folder.file("kernel.cubin")}, "the disassembler",
                     "it comes with Triton and with the CUDA toolkit");
}

}  // namespace jitfuse::device
