#pragma once

#include "ir/recurrence.h"
#include "support/device_properties.h"

namespace jitfuse::schedule {

/// How a matrix stays on the chip, spread over the threads of a cluster. Each block has its own
/// columns, and each thread `chunks` squares of 4 by 4 in one group of columns.
struct Resident {
  static constexpr int kSide = 4;

  int blocks = 1;
  int rows = 1;  ///< that it multiplies at once, one from each of the first blocks
  int groups = 1;
  int splits = 1;  ///< of K, among the threads
  int chunks = 1;
  int kept = 0;  ///< chunks in registers; the others are in shared memory

  int k() const { return kSide * chunks * splits; }
  int columns() const { return kSide * groups; }
  /// For all rows, their elements and then each split's sums.
  int scratch() const { return rows * ((blocks > 1 ? k() : 0) + splits * columns()); }
};

/// How a kernel makes all steps of a recurrence. A block takes one row of the batch through them,
/// and a cluster multiplies its rows together.
struct Recurrence {
  int threads = 256;
  int resident_blocks = 1;
  std::vector<Resident> matrices;  ///< for each matmul

  // What the loop is, as in `ir::PlacedStep`:
  Size steps;
  bool reversed = false;
  int states = 0;
  std::vector<Size> strides;
};

/// The rows of a step's matmuls, which are its batch.
Size batch_of(const ir::Graph& step);

/// Whether a matrix of so many elements could stay on the chip.
bool may_reside(int64_t elements, DType dtype, const DeviceProperties& device);

/// Whether a step has constant widths, needs of its states only their own row, and is modelled to
/// be faster with its weights on the chip than as a few kernels. If so, it guards the batch.
bool gains_by_residing(const ir::Recurrence& recurrence, const DeviceProperties& device,
                       Guards& guards);

/// For a recurrence that gains by residing, and is one of so many `sharers` of the device.
Recurrence schedule_recurrence(const ir::Recurrence& recurrence, const ir::PlacedStep& step,
                               int64_t sharers, const DeviceProperties& device, Guards& guards);

std::ostream& operator<<(std::ostream& out, const Resident& matrix);
std::ostream& operator<<(std::ostream& out, const Recurrence& recurrence);

}  // namespace jitfuse::schedule
