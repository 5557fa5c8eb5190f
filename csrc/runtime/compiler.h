#pragma once

#include <string>

namespace jitfuse::runtime {

/// NVRTC's version, such as "13.0", or an empty text if it cannot be loaded.
std::string nvrtc_version();

/// A cubin for `architecture` (90 for sm_90) or, if NVRTC does not know that GPU, PTX for the
/// newest older one. Needs no GPU. Fails with the compiler's log.
std::string compile_with_nvrtc(const std::string& source, int architecture);

}  // namespace jitfuse::runtime
