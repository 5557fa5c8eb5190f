#pragma once

#include "ir/program.h"
#include "kernel/kernel.h"
#include "schedule/reach.h"

namespace jitfuse::kernel {

/// How the coordinates that a lowering reasons in become a thread's own indices.
struct Placement {
  std::function<ir::Size(const ir::Size&)> position;  ///< for a comparison or a value
  std::function<ir::Size(const ir::Size&)> address;   ///< for an offset into a buffer
};

/// A block that statements are being added to, and the values that are at hand there.
struct Scope {
  const Placement* placement = nullptr;
  Block* block = nullptr;
  const Scope* parent = nullptr;
  /// Where `block` is the body of a loop over lanes: that loop, and the block in front of it.
  const For* lanes = nullptr;
  Block* preheader = nullptr;
  std::map<schedule::Visit, Operand> values;
};

/// Turns nodes of the math IR into statements, each node once for each place it is evaluated at.
class Evaluator {
 public:
  Evaluator(const ir::Program& program, Kernel& kernel, ir::Guards& guards)
      : program_(program), kernel_(kernel), guards_(guards) {}

  void store(const ir::Store& store, const std::vector<ir::Size>& coordinates, Scope& scope);

  /// The user's operators that were evaluated, in order and each once.
  const std::vector<std::string>& operators() const { return operators_; }

 private:
  /// Emits what one piece of a concatenation does into a branch.
  using Piece = std::function<void(size_t, Block&)>;

  Operand evaluate(const schedule::Visit& visit, Scope& scope);
  Operand emit(const schedule::Visit& visit, Scope& scope);
  Operand emit_pointwise(const schedule::Visit& visit, Scope& scope);
  Operand emit_concat(const schedule::Visit& visit, Scope& scope);
  void branch(const ir::Size& position, std::span<const ir::Size> bounds, size_t first, size_t last,
              Block& block, const Piece& piece);
  void note_operator(const ir::Node& node);
  Name pointer(int buffer, Declaration::Kind kind);
  Name argument(ir::Id id);
  Name local(const std::string& stem, ir::DType dtype);

  const ir::Program& program_;
  Kernel& kernel_;
  ir::Guards& guards_;
  std::map<int, Name> pointers_;
  std::map<ir::Id, Name> arguments_;
  std::vector<std::string> operators_;
};

}  // namespace jitfuse::kernel
