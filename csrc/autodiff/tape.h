#pragma once

#include <map>

#include "ir/marks.h"
#include "ir/program.h"

namespace jitfuse::autodiff {

/// Whether backward may read a buffer that forward has read or written.
enum class Keeping : uint8_t {
  Never,    ///< it may have changed by then, so what is needed of it is copied
  AsEager,  ///< only in those backward passes in which eager reads it too
  Allowed,  ///< it is saved if that is cheapest
  Anyway,   ///< nobody else has it, or eager saves it too
};

/// A buffer that holds a value densely, with its axes in `order`.
struct Home {
  int buffer = 0;
  std::vector<int> order;
};
using Homes = std::map<Id, Home>;

/// A traced graph, and all its derivatives that have been asked for so far.
///
/// It holds each computation twice. The *marked* graph says where gradients go. The *plain* one
/// says only what is computed, so that equal values are one node, and is what is saved and
/// compiled. Both only grow, so an id means the same in every pass.
class Tape {
 public:
  /// Copies what `roots` need of `traced`, with the sizes that `guards` resolves them to, and
  /// changes `roots` to the copies.
  Tape(const ir::Graph& traced, std::span<Id* const> roots, const Guards& guards);

  ir::Graph& marked() { return marked_; }
  const ir::Graph& plain() const { return plain_; }
  /// The buffers that a marked value loads from must have been added.
  Id plain_of(Id marked);
  /// What rounds `marked` to the 16 bits of a tensor, if anything does.
  std::optional<Id> narrowed(Id marked) const;

  const std::vector<ir::Buffer>& buffers() const { return buffers_; }
  Keeping keeping(int buffer) const { return keepings_[buffer]; }
  /// Of a buffer that is kept `AsEager`: the marks of the operators for which eager saves it.
  const std::vector<Id>& savers(int buffer) const { return savers_[buffer]; }
  int add_buffer(ir::Buffer buffer, Keeping keeping, std::vector<Id> savers = {});

  /// A program for `stores` of plain values, which loads those that have one of the `homes`.
  ir::Program program(std::vector<ir::Store> stores, const Homes& homes) const;

 private:
  Id add_shielded(ir::Node load);

  ir::Graph marked_;
  ir::Graph plain_;
  std::vector<Id> plain_of_;
  std::map<Id, Id> narrowed_;
  std::vector<ir::Buffer> buffers_;
  std::vector<Keeping> keepings_;
  std::vector<std::vector<Id>> savers_;
};

/// In ascending order, `roots` and all that is reached from them. `follow` is given each node once,
/// and gives those of its operands to go on to.
std::vector<Id> reach(const std::vector<Id>& roots,
                      const std::function<std::span<const Id>(Id)>& follow);

}  // namespace jitfuse::autodiff
