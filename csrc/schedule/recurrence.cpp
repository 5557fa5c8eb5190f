#include "schedule/recurrence.h"

#include <algorithm>
#include <ostream>

#include "ir/simplify.h"
#include "schedule/matmul.h"
#include "schedule/reach.h"
#include "schedule/rounding.h"
#include "schedule/survey.h"
#include "support/text.h"

namespace jitfuse::schedule {
namespace {

constexpr int kKeptBytes = 512;  // of a thread: half its registers
constexpr int kChunk = Resident::kSide * Resident::kSide;

/// The shape and the dtype of a step's matmul.
struct Matrix {
  int64_t k;
  int64_t columns;
  DType dtype;
};

std::vector<Matrix> matrices_of(const ir::Graph& step) {
  std::vector<Matrix> all;
  for (const Id id : matmuls_of(step)) {
    const ir::Node& weight = step[step[id].operands[1]];
    all.push_back({weight.shape[0].constant_term(), weight.shape[1].constant_term(), weight.dtype});
  }
  return all;
}

/// Checks that one block can do a step for one row, and counts what that takes.
class RowWalk {
 public:
  RowWalk(const ir::Recurrence& recurrence, int threads)
      : recurrence_(recurrence), graph_(recurrence.step->graph), threads_(threads) {
    for (const ir::Store& store : recurrence.step->stores) {
      walk(store.value);
    }
    for (Id id = 0; id < graph_.size() && is_possible; ++id) {
      const ir::Node& node = graph_[id];
      if (node.op == Op::Matmul) {
        is_possible = node.shape.size() == 2 && node.shape[0] == batch_ &&
                      node.shape[1].constant() && is_fixed(node.operands[1]);
      } else if (reduces(node.op)) {
        const Domain domain = domain_of(graph_, node);
        is_possible = domain.rows() == batch_ &&
                      product(std::span(domain.shape).first(domain.reduced[0])) == batch_;
      }
      if (has_domain(node)) {
        walk(node.operands[0]);
      }
    }
  }

  bool is_possible = true;
  int64_t instructions = 0;  ///< of a thread

 private:
  ir::Recurrence::Role role_of(const ir::Node& load) const {
    return recurrence_.roles[load.buffer()];
  }

  bool is_fixed(Id id) const {
    const ir::Node& node = graph_[id];
    return node.op == Op::Load ? role_of(node) == ir::Recurrence::Role::Fixed
                               : node.operands.size() == 1 && is_fixed(node.operands[0]);
  }

  /// Whether that element of a tensor of so many `elements` lies in the row at hand.
  bool is_in_row(const Size& flat, const Size& elements) const {
    const Size width = quotient(elements, batch_);
    const Size place = flat - row_ * width;
    return batch_ == 1 || (width.constant() && !place.mentions(*row_.atom()));
  }

  void walk(Id root) {
    constexpr int64_t kMostOfThread = 16;  // elements, each of which has code of its own
    const Shape& shape = graph_[root].shape;
    const int64_t width = quotient(product(shape), batch_).constant().value_or(0);
    is_possible = is_possible && batch_ * width == product(shape) && width > 0 &&
                  width <= kMostOfThread * threads_;
    if (!is_possible) {
      return;
    }
    const Size flat = row_ * width + (width > 1 ? Size::variable(1, width) : 0);
    std::vector<Visit> pending{{root, unravel(flat, shape, ir::natural_order(shape.size()))}};
    while (!pending.empty() && is_possible) {
      const Visit visit = std::move(pending.back());
      pending.pop_back();
      if (!seen_.insert(visit).second) {
        continue;
      }
      const ir::Node& node = graph_[visit.node];
      const int64_t own = quotient(product(node.shape), batch_).constant().value_or(width);
      instructions += work_of(node) * divide_up(std::clamp<int64_t>(own, 1, width), threads_);
      if (has_domain(node)) {
        const auto strides = dense_strides(node.shape, ir::natural_order(node.shape.size()));
        is_possible = is_in_row(recombine(dot(visit.coordinates, strides)), product(node.shape));
      } else if (node.op == Op::Load && role_of(node) == ir::Recurrence::Role::State) {
        is_possible = is_in_row(substitute(node.indices[0], visit.coordinates),
                                recurrence_.step->buffers[node.buffer()].length);
      } else if (node.op == Op::Concat && batch_ != 1 &&
                 visit.coordinates[node.axis()].mentions(*row_.atom())) {
        is_possible = false;  // a piece may read the rows beside its own
      } else {
        std::ranges::move(operands_of(graph_, visit), std::back_inserter(pending));
      }
      is_possible = is_possible && seen_.size() <= kMostVisits;
    }
  }

  static constexpr size_t kMostVisits = 2000;

  const ir::Recurrence& recurrence_;
  const ir::Graph& graph_;
  int threads_;
  Size batch_ = batch_of(graph_);
  Size row_ = batch_ == 1 ? 0 : Size::variable(0, batch_);
  std::set<Visit> seen_;
};

int threads_on(const DeviceProperties& device) {
  return std::min(Recurrence().threads, device.max_threads);
}

/// A schedule, how many of its rows the device takes at once, and the microseconds of their step.
struct Candidate {
  Recurrence schedule;
  int64_t rows_at_once = 0;
  double step_time = 0;

  double time(int64_t batch) const {
    return static_cast<double>(divide_up(batch, rows_at_once)) * step_time;
  }
};

class Candidates {
 public:
  Candidates(const ir::Recurrence& recurrence, const DeviceProperties& device, int64_t sharers = 1)
      : device_(device), sharers_(sharers), matrices_(matrices_of(recurrence.step->graph)) {
    for (const ir::Store& next : std::span(recurrence.step->stores).first(recurrence.states())) {
      const ir::Buffer& state = recurrence.step->buffers[next.buffer];
      state_bytes_ += 2 * quotient(state.length, batch_of(recurrence.step->graph)).constant_term() *
                      bytes(compute_type(state.dtype));
    }
    for (int blocks = 1; blocks <= device.largest_cluster; blocks *= 2) {
      for (int rows = 1; rows <= std::min(blocks, kMostRows); ++rows) {
        add(blocks, rows, 1);
        add(blocks, rows, 2);
      }
    }
  }

  bool empty() const { return all_.empty(); }

  const Candidate& best(int64_t batch) const {
    return *std::ranges::min_element(all_, {},
                                     [&](const Candidate& each) { return each.time(batch); });
  }

  /// The microseconds of a step whose matmuls and other work have kernels of their own.
  double time_apart(int64_t batch) const {
    constexpr double kKernel = 2.6;
    double time = kKernel;
    for (const auto& [k, columns, dtype] : matrices_) {
      const double per_cycle = is_reduced(dtype) ? 512 : dtype == DType::F32 ? 96 : 48;
      time += kKernel + static_cast<double>(batch * k * columns) /
                            (per_cycle * device_.multiprocessors * device_.cycles_per_us);
    }
    return time;
  }

 private:
  static constexpr int kMostRows = 8;  // each has sums in registers

  void add(int blocks, int rows, int resident_blocks) {
    constexpr double kCell = 900;      // cycles, mostly of waiting
    constexpr double kExchange = 500;  // to a cluster and back
    constexpr double kForEachBlock = 30;
    constexpr double kForEachRow = 60;
    constexpr double kPerCycle = 84;  // multiply-adds, or bytes of shared memory
    constexpr int64_t kSpareBytes = 2048;
    Recurrence schedule{.threads = threads_on(device_), .resident_blocks = resident_blocks};
    int64_t shared_bytes = kSpareBytes + state_bytes_;
    int free_bytes = kKeptBytes / resident_blocks;
    double cycles = kCell;
    for (const auto& [k, columns, dtype] : matrices_) {
      const int wide = bytes(compute_type(dtype));
      const int64_t lines = divide_up(k, Resident::kSide);
      Resident& matrix = schedule.matrices.emplace_back(blocks, rows);
      matrix.groups = static_cast<int>(divide_up(columns, int64_t{blocks} * Resident::kSide));
      if (matrix.groups > schedule.threads) {
        return;
      }
      matrix.chunks = static_cast<int>(divide_up(lines, schedule.threads / matrix.groups));
      matrix.splits = static_cast<int>(divide_up(lines, matrix.chunks));
      matrix.kept = std::min(matrix.chunks, free_bytes / (kChunk * wide));
      free_bytes -= matrix.kept * kChunk * wide;
      const int64_t staged =
          int64_t{matrix.chunks - matrix.kept} * kChunk * schedule.threads * bytes(dtype);
      shared_bytes +=
          staged + int64_t{wide} * (matrix.scratch() + matrix.k() + blocks * matrix.columns());
      const int64_t work = int64_t{matrix.chunks} * kChunk * schedule.threads * rows * wide / 4;
      cycles += static_cast<double>(resident_blocks * std::max(work, staged)) / kPerCycle +
                4.0 * matrix.splits +
                (blocks > 1 ? kExchange + kForEachBlock * blocks + kForEachRow * rows : 0);
    }
    if (resident_blocks * shared_bytes > device_.shared_bytes_per_block) {
      return;
    }
    // A cluster lies within one group of multiprocessors, so some of each group are left over.
    const int usable = blocks > 2 ? device_.multiprocessors * 7 / 8 : device_.multiprocessors;
    if (const int clusters = usable / blocks * resident_blocks; clusters > 0) {
      all_.push_back({std::move(schedule), std::max<int64_t>(clusters / sharers_, 1) * rows,
                      cycles / device_.cycles_per_us});
    }
  }

  const DeviceProperties& device_;
  int64_t sharers_;
  std::vector<Matrix> matrices_;
  int64_t state_bytes_ = 0;
  std::vector<Candidate> all_;
};

/// Guards that the batch stays so small that a choice still `serves`.
void guard_batch(const Size& batch, const std::function<bool(int64_t)>& serves, Guards& guards) {
  int64_t most = guards.hint(batch);
  for (constexpr int64_t kLargest = 1 << 16; most < kLargest && serves(most + 1 + most / 8);) {
    most += 1 + most / 8;
  }
  guards.less(most, batch);
}

}  // namespace

Size batch_of(const ir::Graph& step) { return step[matmuls_of(step)[0]].shape[0]; }

bool may_reside(int64_t elements, DType dtype, const DeviceProperties& device) {
  return elements * bytes(dtype) <=
         device.largest_cluster *
             (device.shared_bytes_per_block + int64_t{kKeptBytes} * threads_on(device));
}

bool gains_by_residing(const ir::Recurrence& recurrence, const DeviceProperties& device,
                       Guards& guards) {
  constexpr int64_t kMostInstructions = 3000;  // more take long to compile, and spill
  constexpr double kTolerated = 1.5;           // since the other way takes a new plan
  const RowWalk walk(recurrence, threads_on(device));
  if (!walk.is_possible || walk.instructions > kMostInstructions) {
    return false;
  }
  const Candidates candidates(recurrence, device);
  const auto loss = [&](int64_t batch) {
    return candidates.best(batch).time(batch) / candidates.time_apart(batch);
  };
  const Size batch = batch_of(recurrence.step->graph);
  if (candidates.empty() || loss(guards.hint(batch)) > 1) {
    return false;
  }
  guard_batch(batch, [&](int64_t other) { return loss(other) <= kTolerated; }, guards);
  return true;
}

Recurrence schedule_recurrence(const ir::Recurrence& recurrence, const ir::PlacedStep& step,
                               int64_t sharers, const DeviceProperties& device, Guards& guards) {
  constexpr double kTolerated = 1.3;
  const Candidates candidates(recurrence, device, sharers);
  const Size batch = batch_of(recurrence.step->graph);
  const Candidate& chosen = candidates.best(guards.hint(batch));
  guard_batch(
      batch,
      [&](int64_t other) {
        return chosen.time(other) <= kTolerated * candidates.best(other).time(other);
      },
      guards);
  Recurrence schedule = chosen.schedule;
  schedule.steps = recurrence.steps;
  schedule.reversed = recurrence.reversed;
  schedule.states = step.states;
  schedule.strides = step.strides;
  return schedule;
}

std::ostream& operator<<(std::ostream& out, const Resident& matrix) {
  return out << "[block " << matrix.blocks << ", row " << matrix.rows << ", column "
             << matrix.columns() << ", k " << matrix.k() << "], split " << matrix.splits
             << " ways, " << matrix.kept << " of " << matrix.chunks << " chunks in registers";
}

std::ostream& operator<<(std::ostream& out, const Recurrence& recurrence) {
  return out << "a recurrence, with weights as "
             << join(recurrence.matrices, "; ", [](auto each) { return str(each); });
}

}  // namespace jitfuse::schedule
