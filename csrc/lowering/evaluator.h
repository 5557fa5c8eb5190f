#pragma once

#include "ir/program.h"
#include "kernel/kernel.h"
#include "schedule/reach.h"

namespace jitfuse::kernel {

/// An element of an array, in registers or shared memory, or of an accumulator.
struct Element {
  Name array = 0;
  Size index;
};

/// How the coordinates that a lowering reasons in become a thread's own indices.
struct Placement {
  std::function<Size(const Size&)> position;  ///< for a comparison or a value
  std::function<Size(const Size&)> address;   ///< for an offset into a buffer
  /// Where a value is that has been computed elsewhere in the kernel, if it has.
  std::function<std::optional<Element>(const schedule::Visit&)> recall;
};

/// A block that statements are being added to, and the values that are at hand there.
struct Scope {
  const Placement* placement = nullptr;
  Block* block = nullptr;
  const Scope* parent = nullptr;
  /// Where `block` is the body of a vector loop: that loop, and the block in front of it.
  const For* vector = nullptr;
  Block* preheader = nullptr;
  std::map<schedule::Visit, Operand> values;
  std::map<std::pair<Name, Size>, Name> checked;  ///< indices, by their value and extent
};

/// Turns nodes of the math IR into statements, each node once for each place it is evaluated at.
class Evaluator {
 public:
  Evaluator(const ir::Program& program, Kernel& kernel, Guards& guards)
      : program_(program), kernel_(kernel), guards_(guards) {}

  Operand evaluate(const schedule::Visit& visit, Scope& scope);
  void store(const ir::Store& store, const std::vector<Size>& coordinates, Scope& scope);
  /// The same with another `value` than the store's own.
  void write(const ir::Store& store, const std::vector<Size>& coordinates, const Operand& value,
             Scope& scope);
  /// A variable for an int64 that must be below `extent`, or else is an error of `user`.
  Size index(const schedule::Visit& visit, const Size& extent, const ir::Node& user, Scope& scope);

  /// Begins to copy `count` elements of a Load, from the one at `visit` on, to shared memory.
  Transfer& copy(const schedule::Visit& visit, int count, const Element& place, Scope& scope);
  /// A new parameter for the buffer of that Load.
  Name map_of(Id load);
  /// An array of `count` accumulators for the reduction or running sum `id`.
  Name accumulators(Id id, const std::string& stem, int count, Block& block);

  /// An array of `count` registers for the partial results of the matmul `id`.
  Name array_for(Id id, const std::string& stem, int count, Block& block);
  /// From now on, plain loads and stores of that buffer are so many elements further on.
  void shift(int buffer, Size elements) { shifts_[buffer] = std::move(elements); }
  /// Names the kernel after the user's operators that were evaluated.
  void name_kernel();

 private:
  /// Emits what one piece of a concatenation does into a branch.
  using Piece = std::function<void(size_t, Block&)>;

  Operand emit(const schedule::Visit& visit, Scope& scope);
  Operand emit_pointwise(const schedule::Visit& visit, Scope& scope);
  Operand emit_concat(const schedule::Visit& visit, Scope& scope);
  Operand emit_gather(const schedule::Visit& visit, Scope& scope);
  Operand emit_short_reduction(const schedule::Visit& visit, Scope& scope);
  /// The coordinates that a Gather reads or a Put writes, after checking those that are data.
  std::vector<Size> locate(const schedule::Visit& visit, Scope& scope);
  Name check(const Operand& index, const Size& extent, const ir::Node& user, Scope& scope);
  void note_operator(const ir::Node& node);
  void branch(const Size& position, std::span<const Size> bounds, size_t first, size_t last,
              Block& block, const Piece& piece);
  Size place(const std::function<Size(const Size&)>& placement, const Size& index) const;
  Name pointer(int buffer, Declaration::Kind kind);
  Name argument(Id id);
  Name local(const std::string& stem, DType dtype);

  const ir::Program& program_;
  Kernel& kernel_;
  Guards& guards_;
  std::map<std::pair<int, Declaration::Kind>, Name> pointers_;
  std::map<int, Size> shifts_;
  std::map<Id, Name> arguments_;
  std::map<int, Size> data_variables_;
  std::vector<std::string> operators_;
};

}  // namespace jitfuse::kernel
