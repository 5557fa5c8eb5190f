#pragma once

#include <cstdint>
#include <string_view>

namespace jitfuse {

/// Folds `value` into a running hash. It is the same in every process, because the order of terms
/// in generated source depends on it.
constexpr uint64_t mix(uint64_t hash, uint64_t value) {
  const uint64_t spread = (hash + 0x9e3779b97f4a7c15ULL + (hash << 7U)) ^ value;
  const uint64_t product = (spread ^ (spread >> 29U)) * 0xbf58476d1ce4e5b9ULL;
  return product ^ (product >> 32U);
}

/// The same in every process and on every machine.
inline uint64_t hash_of(std::string_view bytes) {
  uint64_t hash = bytes.size();
  for (const char byte : bytes) {
    hash = mix(hash, static_cast<unsigned char>(byte));
  }
  return hash;
}

}  // namespace jitfuse
