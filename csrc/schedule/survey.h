#pragma once

// What the schedulers know of a kernel before they choose.

#include "schedule/domain.h"
#include "schedule/history.h"
#include "schedule/reach.h"
#include "support/device_properties.h"

namespace jitfuse::schedule {

/// A load, seen from the axes of the domain or of a store.
struct Access {
  Visit visit;
  Size offset;
  int bytes = 0;
  std::vector<int64_t> strides;  ///< how far one step along each axis moves it, without the sign
  int64_t repeats = 1;           ///< how many points read each of its elements
  int64_t start = 0;             ///< the offset of its first element
  bool aligned = false;          ///< its first element is on a 16-byte boundary of the buffer

  /// Whether it reads about as many elements as there are points.
  bool streams() const { return repeats <= kMostRepeats; }
  static constexpr int kMostRepeats = 8;  ///< what is read more often comes from a cache
};

/// What one point of a kernel does.
struct Survey {
  std::optional<Domain> domain;
  std::vector<Access> loads;
  /// Axes whose coordinate alone picks the piece of a concatenation, and for each the greatest
  /// common divisor of the pieces' extents in bytes.
  std::map<int, int64_t> switched;
  int64_t instructions = 0;
  int64_t work = 0;  ///< their time, in float32 instructions

  int64_t streamed_bytes() const;
};

/// With so much `work` to a point, wide accesses gain less than more threads do.
constexpr int kLaborious = 96;

/// The time of an instruction on `dtype`, in those on float32.
inline int slowness_of(DType dtype) { return bytes(dtype) == 8 ? 3 : 1; }

/// The time that one element of `node` takes, in float32 instructions.
int work_of(const ir::Node& node);

Survey survey(const ir::Program& program, const Guards& guards);

/// The loads nearest to `value`, seen from its own axes.
std::vector<Access> loads_of(const ir::Graph& graph, Id value, const Guards& guards);

/// The axes of `shape` that are longer than 1, outermost first, as they lie in the largest load.
std::vector<int> memory_order(const Shape& shape, std::span<const Access> loads);

/// The bytes of the widest type that is streamed in or stored.
int widest_type(const ir::Program& program, const Survey& survey);

/// 32 bits do unless a buffer or a value has 2^31 elements, less a margin for the last block.
DType choose_index_type(const ir::Program& program, Guards& guards);

/// Whether so many elements leave room for 32-bit indices.
bool fits_32_bits(const Size& extent, Guards& guards);

}  // namespace jitfuse::schedule
