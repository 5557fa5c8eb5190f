#pragma once

#include <map>
#include <set>

#include "fusion/cuts.h"

namespace jitfuse::fusion {

/// One store that some kernel has to make.
struct Task {
  ir::Store store;
  /// The program's store whose memory it writes, or -1 for an intermediate.
  int request = -1;
  /// It reads its value from that value's home, and computes nothing.
  bool copies = false;
  /// The cut values whose homes it writes, or writes a part of.
  std::vector<ir::Id> builds;
  /// The scatter that it puts the updates of, once that scatter's base is in place.
  std::optional<ir::Id> updates;
};

struct Agenda {
  std::vector<ir::Buffer> buffers;  ///< the program's, then the intermediates
  std::vector<Cut> cuts;
  std::map<ir::Id, ir::Store> homes;  ///< where each cut value can be read
  /// Each comes after those that it needs, and what overwrites an input comes as late as it can.
  std::vector<Task> tasks;
};

/// Gives each cut value a home, which is where the program stores it if it does, and lists all
/// stores. A scatter into memory that holds its base already writes only its updates.
///
///   x = scatter(scatter(load x, p), q)   =>   put p into x;  put q into x
///
/// The program's stores that are `deferred` are made last of all, as copies of an intermediate.
Agenda list_tasks(const ir::Program& program, std::vector<Cut> cuts, const Pins& pins,
                  const std::set<int>& deferred);

}  // namespace jitfuse::fusion
