#pragma once

#include <algorithm>
#include <compare>
#include <cstdint>
#include <vector>

namespace jitfuse {

/// A set of small numbers, which grows as needed.
class BitSet {
 public:
  void insert(size_t number) {
    words_.resize(std::max(words_.size(), number / kBits + 1));
    words_[number / kBits] |= uint64_t{1} << number % kBits;
  }
  bool contains(size_t number) const { return (word(number / kBits) >> number % kBits & 1U) != 0; }
  bool empty() const { return words_.empty(); }

  bool includes(const BitSet& other) const {
    size_t at = 0;
    return std::ranges::all_of(other.words_,
                               [&](uint64_t each) { return (each & ~word(at++)) == 0; });
  }
  bool meets(const BitSet& other) const {
    size_t at = 0;
    return std::ranges::any_of(other.words_,
                               [&](uint64_t each) { return (each & word(at++)) != 0; });
  }

  BitSet& operator|=(const BitSet& other) {
    words_.resize(std::max(words_.size(), other.words_.size()));
    for (size_t at = 0; at < other.words_.size(); ++at) {
      words_[at] |= other.words_[at];
    }
    return *this;
  }
  friend std::strong_ordering operator<=>(const BitSet& a, const BitSet& b) = default;

 private:
  static constexpr size_t kBits = 64;

  uint64_t word(size_t at) const { return at < words_.size() ? words_[at] : 0; }

  std::vector<uint64_t> words_;  ///< the last is not zero
};

}  // namespace jitfuse
