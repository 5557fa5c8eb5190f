#pragma once

// Non-reentrant checkpointing matches the tensors that a recomputation saves with those of its
// forward by their order alone. This header needs nothing of PyTorch's.

#include <memory>
#include <optional>
#include <vector>

namespace jitfuse {

/// How one call of a region has run.
struct Route;

/// The routes of one checkpointed call. Forward writes them, and each recomputation reads them.
class Journal {
 public:
  /// `find` gives the journal that goes with a Python hook that packs saved tensors, or null.
  static void set_finder(std::shared_ptr<Journal> (*find)(void* pack_hook));
  /// That of this thread's hooks, or null.
  static std::shared_ptr<Journal> current();
  /// Whether this thread is recomputing a call whose forward ran a region that is still to come.
  static bool awaits_regions();

  /// For one recomputation.
  std::shared_ptr<Journal> reader() const;
  bool is_reader() const { return next_.has_value(); }

  void write(uint64_t region, std::shared_ptr<Route> route);
  /// The next route, if it is of a region with this fingerprint.
  std::shared_ptr<Route> read(uint64_t region);

 private:
  using Entries = std::vector<std::pair<uint64_t, std::shared_ptr<Route>>>;

  std::shared_ptr<Entries> entries_ = std::make_shared<Entries>();
  std::optional<size_t> next_;
};

/// Whether this thread runs a forward pass inside a backward pass, as all checkpointing does.
bool is_recomputing();

}  // namespace jitfuse
