#include "device/shared_library.h"

#include <dlfcn.h>
#include <link.h>

#include <filesystem>

#include "support/error.h"

namespace jitfuse::device {

SharedLibrary::SharedLibrary(std::string what, const std::vector<std::string>& paths)
    : what_(std::move(what)) {
  std::vector<std::string> reasons;
  for (const int only_loaded : {RTLD_NOLOAD, 0}) {
    for (const std::string& path : paths) {
      handle_ = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL | only_loaded);
      if (handle_ != nullptr) {
        return;
      }
      if (const char* reason = dlerror(); reason != nullptr && only_loaded == 0) {
        reasons.emplace_back(reason);
      }
    }
  }
  fail("cannot load ", what_, ": ", join(reasons, "; "));
}

void* SharedLibrary::address(const char* name) const {
  void* found = dlsym(handle_, name);
  ensure(found != nullptr, what_, " has no function ", name);
  return found;
}

std::optional<std::string> SharedLibrary::folder_of(const char* name) {
  void* handle = dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
  link_map* map = nullptr;
  if (handle == nullptr || dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&map)) != 0) {
    return std::nullopt;
  }
  return std::filesystem::path(map->l_name).parent_path().string();
}

}  // namespace jitfuse::device
