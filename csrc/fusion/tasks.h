#pragma once

#include <map>
#include <set>

#include "fusion/materialise.h"

namespace jitfuse::fusion {

/// One store that some kernel has to make.
struct Task {
  ir::Store store;
  /// The program's store whose memory it writes, or -1 for an intermediate.
  int request = -1;
  /// It reads its value from that value's home, and computes nothing.
  bool copies = false;
  /// The materialised values whose homes it writes, or writes a part of.
  std::vector<Id> builds;
  /// The scatter that it puts the updates of, once that scatter's base is in place.
  std::optional<Id> updates;
};

struct Agenda {
  std::vector<ir::Buffer> buffers;  ///< the program's, then the intermediates
  std::vector<Storage> storage;
  std::map<Id, ir::Store> homes;  ///< where each materialised value can be read
  /// Each comes after those that it needs, and what overwrites an input comes as late as it can.
  std::vector<Task> tasks;
};

/// Gives each materialised value a home, which is where the program stores it if it does, and lists
/// all stores. A scatter into memory that holds its base already writes only its updates.
///
///   x = scatter(scatter(load x, p), q)   =>   put p into x;  put q into x
///
/// The program's stores that are `deferred` are made last of all, as copies of an intermediate.
Agenda list_tasks(const ir::Program& program, std::vector<Storage> storage, const Pins& pins,
                  const std::set<int>& deferred);

}  // namespace jitfuse::fusion
