#pragma once

#include "fusion/segmenter.h"
#include "ir/size_program.h"
#include "runtime/target.h"
#include "schedule/survey.h"

namespace jitfuse::runtime {

/// One compiled schedule of a segment, and the conditions under which it serves a call.
class Variant {
 public:
  /// Compiles for the call whose symbols are in `registers`, which are the caller's to keep.
  Variant(const fusion::Segment& segment, Target& target, const schedule::History& history,
          std::span<const int64_t> registers);

  /// Whether it serves this call. If so, `registers` has grown by what `launch` needs.
  bool prepare(std::vector<int64_t>& registers) const;

  int64_t workspace_bytes(std::span<const int64_t> registers) const {
    return registers[workspace_bytes_];
  }

  void launch(std::span<const int64_t> registers, std::span<void* const> buffers, void* workspace,
              void* stream) const;

 private:
  enum class Form : uint8_t { Pointer, Workspace, Bits32, Bits64, Float, Divisor32, Divisor64 };
  struct Argument {
    Form form;
    int buffer;
    ir::SizeProgram::Register value;  ///< for a buffer, its length
  };

  ir::SizeProgram sizes_;
  std::vector<Argument> arguments_;
  ir::SizeProgram::Register blocks_ = 0;
  ir::SizeProgram::Register together_ = 0;
  ir::SizeProgram::Register shared_bytes_ = 0;
  ir::SizeProgram::Register workspace_bytes_ = 0;
  ir::SizeProgram::Register counter_bytes_ = 0;
  int threads_ = 0;
  int cluster_ = 1;
  bool cooperative_ = false;
  const Function* function_ = nullptr;
};

}  // namespace jitfuse::runtime
