#pragma once

#include <deque>
#include <optional>

#include "runtime/variant.h"
#include "support/append_list.h"

namespace jitfuse::runtime {

/// A bundle of kernels, or a library step.
struct Step {
  fusion::Bundle bundle;
  std::optional<LibraryStep> library;
  const char* apart = "";  ///< why it is not fused with the step before it
  bool writes_input = false;
  std::vector<int> begun;  ///< the buffers that it is the first to use, and the last
  std::vector<int> ended;
  AppendList<Variant> variants;
};

struct BufferUse {
  enum class Role : uint8_t { Unused, Input, Output, Intermediate };

  Role role = Role::Unused;
  Register bytes = 0;
  bool written = false;
  bool in_library = false;
  bool from_library = false;
};

/// The steps of a program in order, and what they do with each buffer.
struct Sequence {
  /// What they need of a call's sizes is appended to `sizes`.
  Sequence(compile::Partition whole, size_t given_buffers, ir::SizeProgram& sizes);

  /// Whether launching the steps one by one is modelled to take the host half as long as the
  /// device needs for them, and for so many `copies` of so many `bytes` in all.
  bool is_launch_heavy(std::span<const int64_t> registers, const DeviceProperties& device,
                       size_t copies = 0, int64_t bytes = 0) const;

  std::deque<Step> steps;
  std::vector<BufferUse> buffers;
  size_t library_steps = 0;
  bool has_custom_step = false;  ///< which is never captured
  Register work = 0;  ///< the bytes that the device could move while it does all the steps
};

class StepObserver;

/// Who calls a sequence, and how.
struct Caller {
  const Settings& settings;
  void* stream;
  StepObserver* observer;  ///< or null
  bool waits;              ///< for the compiler, which otherwise works on another thread
};

/// One call of a sequence, whose variants have been chosen.
struct Run : Caller {
  std::span<const int64_t> registers;
  std::span<const Variant* const> variants;  ///< for each step; null for a library step
  std::span<void*> buffers;
  Framework& framework;
};

/// Follows a run, which is then launched step by step.
class StepObserver {
 public:
  virtual ~StepObserver() = default;
  /// A step needs another kernel than those that it has.
  virtual void recompiles(const std::string& /*reason*/) {}
  /// The buffers that the step uses are allocated, but for a library's results.
  virtual void before(const Step& /*step*/, const Run& /*run*/) {}
  virtual void launched(const Launch& /*launch*/, const Description& /*kernel*/,
                        const Run& /*run*/) {}
  virtual void after(const Step& /*step*/, const Run& /*run*/) {}
};

}  // namespace jitfuse::runtime
