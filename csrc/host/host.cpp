// libjitfuse.so. It links no PyTorch, so that a host with another one gets a message, and goes on.

#include <dlfcn.h>

#include <cstdio>
#include <string>

#include "host/jitfuse.h"

namespace {

struct Core {
  int (*set)(int) = nullptr;
  int64_t (*counter)(const char*) = nullptr;
};

/// Empty if the host has loaded none yet. Ours is then the one that gets loaded.
std::string torch_of_host() {
  void* torch = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
  if (torch == nullptr) {
    return "";
  }
  const auto version = reinterpret_cast<uint64_t (*)()>(dlsym(torch, "aoti_torch_abi_version"));
  const auto part = [&](int shift) { return std::to_string(version() >> shift & 0xff); };
  return version == nullptr ? "an older one" : part(56) + "." + part(48) + "." + part(40);
}

Core load() {
  if (const std::string found = torch_of_host(); !found.empty() && found != JITFUSE_TORCH_VERSION) {
    std::fprintf(stderr,
                 "jitfuse stays off: it was built for torch %s, and this program has %s. Build it "
                 "again with that torch installed: pip install --no-build-isolation --no-cache-dir "
                 "--force-reinstall --no-deps <jitfuse's source>\n",
                 JITFUSE_TORCH_VERSION, found.c_str());
    return {};
  }
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&load), &self);
  const std::string path = self.dli_fname;
  void* core = dlopen((path.substr(0, path.rfind('/') + 1) + "libjitfuse_core.so").c_str(),
                      RTLD_NOW | RTLD_LOCAL);
  if (core == nullptr) {
    std::fprintf(stderr,
                 "jitfuse stays off: %s. It needs libjitfuse_core.so beside it, and the libtorch "
                 "%s that it was built for.\n",
                 dlerror(), JITFUSE_TORCH_VERSION);
    return {};
  }
  return {reinterpret_cast<decltype(Core::set)>(dlsym(core, "jitfuse_core_switch")),
          reinterpret_cast<decltype(Core::counter)>(dlsym(core, "jitfuse_core_counter"))};
}

const Core& core() {
  static const Core loaded = load();
  return loaded;
}

[[gnu::constructor]] void start() { jitfuse_enable(); }

}  // namespace

int jitfuse_enable() { return core().set != nullptr ? core().set(1) : 0; }

void jitfuse_disable() {
  if (core().set != nullptr) {
    core().set(0);
  }
}

int64_t jitfuse_counter(const char* name) {
  return core().counter != nullptr && name != nullptr ? core().counter(name) : -1;
}
