#pragma once

#include "schedule/limits.h"
#include "schedule/survey.h"
#include "support/device_properties.h"

namespace jitfuse::schedule {

/// How a kernel with a domain covers it. The kept axes are merged into rows, and the reduced ones
/// into the positions of a row:
///
///   rows       =>  [group of blocks, slot]               and [vector] if `columns`
///   positions  =>  [step, part, unroll, reducer]           and [vector] otherwise
///
/// The `parts` blocks of a group share its rows. Threads past the end of either axis repeat the
/// last row or position, so that no load needs a branch, and no store that can be repeated.
/// Rows `in_shared_memory` are longer than one step.
struct Reduction {
  /// Where a row stays between one pass over it and the next.
  enum class Residence : uint8_t {
    Registers,
    SharedValues,  ///< shared memory has what one pass hands on to the next
    SharedLoads,   ///< it has a copy of what they load, and each pass computes from that
    Nowhere,
  };
  /// How far apart the threads of one row are.
  enum class Span : uint8_t { Block, Cluster, Grid };

  std::vector<int> kept;     ///< outermost first
  std::vector<int> reduced;  ///< outermost first
  /// Neighbours in memory belong to different rows, so neighbouring threads do too.
  bool columns = false;
  int threads = 256;
  int reducers = 1;  ///< the threads of a block that share a row
  int unroll = 1;
  int vector_width = 1;
  /// Rows need not begin on a boundary of `vector_width` elements. Their middles use wide accesses
  /// all the same, and the few elements at both ends get accesses of their own.
  bool ragged = false;
  bool cropped = false;  ///< ragged rows all begin on a boundary, as slices of longer ones do
  /// Groups of columns read the same memory, so those of one part run at the same time.
  bool side_by_side = false;
  Residence residence = Residence::Nowhere;
  Span span = Span::Block;
  Size parts = 1;
  /// If not 0, so many blocks are to fit on a multiprocessor, which limits their registers.
  int resident_blocks = 0;

  bool in_shared_memory() const {
    return residence == Residence::SharedValues || residence == Residence::SharedLoads;
  }
  int slots() const { return threads / reducers; }
  /// How many rows a thread has.
  int own_rows() const { return columns ? vector_width : 1; }
};

constexpr int kUsualThreads = 256;
/// With no more threads to a block, each can have 128 registers.
constexpr int kMostThreads = 512;
/// Every GPU holds so many threads on a multiprocessor, if each has no more than 64 registers.
constexpr int kResidentThreads = 1024;
constexpr int kMostUnroll = 16;  ///< more accesses at once only take registers
/// The instructions that one thread may be given, because they cost compile time.
constexpr int64_t kMostUnrolled = 6000;

/// A schedule that has its axes, in the order of the largest load, and nothing else.
Reduction rows_in_memory_order(const Survey& survey);

/// Why the two, of which one reduces, cannot be one kernel; or null. With `may_repeat`, the guest
/// can be computed and stored more than once.
const char* reduction_refusal(const Cohort& host, const Cohort& guest, bool may_repeat,
                              const Limits& limits, Guards& guards);

/// Accepts any kernel with a domain, at any size.
Reduction schedule_reduction(const ir::Program& program, const Survey& survey,
                             const DeviceProperties& device, const History& history,
                             Guards& guards);

std::ostream& operator<<(std::ostream& out, const Reduction& schedule);

}  // namespace jitfuse::schedule
