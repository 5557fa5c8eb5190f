#pragma once

#include "ir/size_program.h"
#include "runtime/pipeline.h"
#include "runtime/target.h"

namespace jitfuse::runtime {

/// One compiled schedule for each segment of a bundle, and the conditions under which it serves a
/// call.
class Variant {
 public:
  /// Compiles for the call whose symbols are in `registers`, which are the caller's to keep.
  Variant(const fusion::Bundle& bundle, Target& target, const schedule::History& history,
          std::span<const int64_t> registers);

  /// Whether it serves this call. If so, `registers` has grown by what `launch` needs.
  bool prepare(std::vector<int64_t>& registers) const;

  /// The most that one of its kernels needs.
  int64_t workspace_bytes(std::span<const int64_t> registers) const;
  void launch(std::span<const int64_t> registers, std::span<void* const> buffers, void* workspace,
              void* stream) const;

 private:
  enum class Form : uint8_t { Pointer, Workspace, Bits32, Bits64, Float, Divisor32, Divisor64 };
  struct Argument {
    Form form;
    int buffer;
    ir::SizeProgram::Register value;  ///< for a buffer, its length
  };

  struct Call {
    const Function* function = nullptr;
    std::vector<Argument> arguments;
    ir::SizeProgram::Register blocks = 0;
    ir::SizeProgram::Register together = 0;
    ir::SizeProgram::Register shared_bytes = 0;
    ir::SizeProgram::Register workspace_bytes = 0;
    ir::SizeProgram::Register counter_bytes = 0;
    int threads = 0;
    int cluster = 1;
    bool cooperative = false;
  };

  /// `pointers` has an argument for each buffer of the bundle.
  Call describe(const kernel::Kernel& kernel, const std::vector<Argument>& pointers);
  static void launch(const Call& call, std::span<const int64_t> registers,
                     std::span<void* const> buffers, void* workspace, void* stream);

  ir::SizeProgram sizes_;
  std::vector<Call> calls_;
};

}  // namespace jitfuse::runtime
