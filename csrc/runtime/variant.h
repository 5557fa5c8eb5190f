#pragma once

#include <span>
#include <vector>

#include "fusion/bundles.h"
#include "ir/size_program.h"
#include "runtime/description.h"
#include "runtime/target.h"

namespace jitfuse::runtime {

struct Draft;

/// Takes the launches of a run, in order.
class Queue {
 public:
  virtual ~Queue() = default;
  virtual void push(const Launch& launch, std::span<const Argument> arguments) = 0;
};

/// One compiled schedule for each segment of a bundle, and the conditions under which it serves a
/// call.
class Variant {
 public:
  /// `draft` is of `bundle`, or of a twin that serves it under `more` conditions. The registers
  /// from `first_register` on are its own. It cannot be launched until what this adds to `orders`
  /// has been compiled.
  Variant(const fusion::Bundle& bundle, const Draft& draft, std::span<const ir::Condition> more,
          size_t first_register, std::vector<Order>& orders);
  Variant(const Variant&) = delete;
  Variant& operator=(const Variant&) = delete;

  size_t end_register() const { return sizes_.registers(); }

  /// Whether it serves this call. If so, `registers` has grown by what `launch` needs.
  bool prepare(std::vector<int64_t>& registers) const;

  /// Why it does not serve a call.
  std::string objection(const ir::Legend& legend, std::span<const int64_t> registers) const {
    return str(calls_[0].description.label, ' ', legend.objection(conditions_, registers));
  }

  /// Whether it has clusters or a cooperative grid, for which a share of a GPU may be too small.
  bool may_be_refused() const;

  /// The most that one of its kernels needs.
  int64_t workspace_bytes(std::span<const int64_t> registers) const;

  void launch(std::span<const int64_t> registers, std::span<void* const> buffers, void* workspace,
              Queue& queue) const;

 private:
  enum class Form : uint8_t {
    Pointer,
    Workspace,
    Bits32,
    Bits64,
    Float,
    Double,
    Divisor32,
    Divisor64
  };

  struct Parameter {
    Form form;
    int buffer;
    ir::SizeProgram::Register value;  ///< for a buffer, its length
    ir::SizeProgram::Register skipped_bytes = 0;
  };

  struct Call {
    Launch fixed;  ///< what is the same in every launch
    std::vector<Parameter> parameters;
    ir::SizeProgram::Register blocks = 0;
    ir::SizeProgram::Register together = 0;
    ir::SizeProgram::Register shared_bytes = 0;
    ir::SizeProgram::Register workspace_bytes = 0;
    ir::SizeProgram::Register counter_bytes = 0;
    Description description;
  };

  /// `pointers` has a parameter for each buffer of the bundle.
  Call describe(const Built& built, const std::vector<Parameter>& pointers);
  static Argument pack(const Parameter& parameter, std::span<const int64_t> registers,
                       std::span<void* const> buffers, void* workspace);

  static std::string show(const Parameter& parameter, const Argument& argument,
                          std::span<const int64_t> registers);

  ir::SizeProgram sizes_;
  std::vector<ir::Condition> conditions_;
  std::vector<Call> calls_;
};

}  // namespace jitfuse::runtime
