#pragma once

#include "lowering/lowering.h"
#include "schedule/passes.h"

namespace jitfuse::kernel {

/// Which row a thread works on, and which share of it.
struct Seat {
  Size row;    ///< with `columns`, in units of `vector_width` rows
  Size unit;   ///< the row before it is clamped
  Size units;  ///< a thread repeats the last row unless `unit < units`
  Size part;
  Size reducer;
};

/// Writes one thread's passes over its share of a row into `body`. Between two passes, the caller
/// combines the threads' partial results.
class Sweeper {
 public:
  /// `columns` has the accumulators of the reductions along the columns, with one element for each
  /// of the thread's unrolled vectors.
  Sweeper(KernelBuilder& builder, const schedule::Reduction& schedule, Seat seat, Block& body,
          std::map<Id, Name> columns = {});

  /// Gives the accumulators of the pass's reductions, which later passes read their totals from.
  std::vector<Name> run(const schedule::Pass& pass, size_t number);
  /// Stores the results that have one element for each row, in the thread where `writer` is 0.
  void store_rows(const Size& writer);
  /// The one pass of a running sum.
  void scan();

 private:
  /// Some of a thread's elements of a row: the loops over them, and where they are.
  struct Sweep {
    For unrolled;
    For vector;
    Size position;
    Size left;  ///< an element counts if `left < right`, and is a repeat of another otherwise
    Size right;
    std::map<schedule::Visit, Element> kept;  ///< what earlier passes have handed on

    Size own_element() const { return vector.count * unrolled.variable() + vector.variable(); }
  };

  void aim_sweeps(const Size& reducer, bool backward);
  /// Emits `body` inside a loop over `vector`, for the element at `position` of this thread's rows.
  void for_vector(For vector, const Size& position, const Sweep* sweep, Block& block,
                  const std::function<void(Scope&, const Size& component)>& body);
  /// `test`, which with `stores_once_` also leaves out the threads that repeat a row.
  If for_own_row(If test) const;
  Name array_for(const schedule::Visit& visit, const std::string& stem, int64_t count);
  /// Where `sweep` leaves a value for later passes, unless they compute it again.
  std::optional<Element> place_to_keep(const schedule::Visit& visit, const Sweep& sweep);
  void compute_row_values(const std::vector<schedule::Visit>& visits);
  void sweep(Sweep& sweep, const schedule::Pass& pass, const std::vector<Name>& accumulators,
             Block& block);
  void sweep_in_steps(const schedule::Pass& pass, const std::vector<Name>& totals);

  KernelBuilder& builder_;
  Kernel& kernel_;
  const ir::Program& program_;
  const schedule::Reduction& schedule_;
  Seat seat_;
  Block& body_;
  std::map<Id, Name> columns_;
  schedule::Domain domain_;
  int own_rows_;      ///< how many rows a thread has
  bool stores_once_;  ///< threads that repeat a row or a position must not store it

  Size head_;   ///< the elements of a ragged row before its first wide access
  Size count_;  ///< the accesses of the row's middle
  Size steps_;
  std::optional<Name> step_;
  Sweep middle_;
  Sweep ends_;
  std::map<Id, Name> totals_;
  std::map<schedule::Visit, Name> row_values_;
};

}  // namespace jitfuse::kernel
