#pragma once

#include "compile/generated.h"
#include "runtime/framework.h"

namespace jitfuse::runtime {

using compile::Description;

/// Takes the launches of a run, in order.
class Queue {
 public:
  virtual ~Queue() = default;
  virtual void push(const Launch& launch, std::span<const Argument> arguments,
                    const Description& kernel) = 0;
};

/// One compiled schedule for each segment of a bundle, and the conditions that a call must meet.
class Variant : Noncopyable {
 public:
  /// `generated` is of `bundle`, or of a twin that serves it under `more` conditions. It owns the
  /// registers from `first_register` on. Compile what this adds to `jobs` before a launch.
  Variant(const fusion::Bundle& bundle, const compile::GeneratedBundle& generated,
          std::span<const ir::Condition> more, size_t first_register,
          std::vector<device::CompileJob>& jobs);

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
              Queue& queue, const Settings& settings) const;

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
    Register value;  ///< for a buffer, its length
    Register skipped_bytes = 0;
  };

  struct Map {
    Register offset;
    std::vector<Register> extents;
    std::vector<Register> strides;
  };

  struct Call {
    Launch fixed;  ///< what is the same in every launch
    std::vector<Parameter> parameters;
    std::vector<Map> maps;
    Register blocks = 0;
    Register together = 0;
    Register shared_bytes = 0;
    Register workspace_bytes = 0;
    Register counter_bytes = 0;
    Description description;
  };

  /// `pointers` has a parameter for each buffer of the bundle.
  Call describe(const compile::GeneratedKernel& generated, const std::vector<Parameter>& pointers);
  static Argument pack(const Parameter& parameter, std::span<const int64_t> registers,
                       std::span<void* const> buffers, void* workspace);

  static std::string show(const Parameter& parameter, const Argument& argument,
                          std::span<const int64_t> registers);

  ir::SizeProgram sizes_;
  std::vector<ir::Condition> conditions_;
  std::vector<Call> calls_;
};

}  // namespace jitfuse::runtime
