#pragma once

#include "aten/call.h"
#include "trace/recorder.h"
#include "trace/saved_by_eager.h"

namespace jitfuse {

/// Runs `operation`, and leaves this call to the interpreter if it raises an error.
void rehearse(c10::function_ref<void(Stack&)> operation, Stack& values);

constexpr const char* kCannotBeUndone =
    "a plan that guesses an operator's sizes must not write to an argument or draw numbers";

/// Rehearses the operators of the aten/ table, and has their lowerings record what they mean.
class TensorTracer {
 public:
  TensorTracer(Recorder& recorder, bool sees_device)
      : recorder_(recorder), sees_device_(sees_device) {}

  /// As `OperatorTracer::trace`.
  std::vector<Traced> trace(const Instruction& instruction, const std::vector<Traced>& arguments,
                            Stack& values);

  /// As `Inputs::look`, for a tensor with elements that kernels can read. `value` is the real one.
  TensorRef look_on_device(const Traced& tensor, const at::Tensor& value);

  /// Where the tensors that were traced live, and what runs their kernels.
  c10::Device device() const { return device_.value_or(c10::kCPU); }
  device::Target* target() const { return target_; }

 private:
  using Results = std::vector<Traced>;

  /// One call on its way through the steps below.
  struct Attempt {
    const Instruction& instruction;
    const Results& arguments;
    Stack given;                  ///< the arguments' stand-ins
    std::vector<size_t> written;  ///< by their numbers
    bool reads_outside = false;
    std::optional<c10::Device> generator;  ///< that it may draw from
    bool tracked = false;                  ///< autograd records it
    bool is_atens = false;                 ///< its history is left to ATen
    aten::Rehearsal rehearsal;
    Kept kept;
    Results seen;  ///< the arguments, as the lowering gets them
  };

  void admit(Attempt& attempt);
  void admit_nested(const Attempt& attempt);
  void admit_in_this_plan(const Attempt& attempt);
  void offer_services(Attempt& attempt, const Stack& results);
  ir::Foreign as_step(const Attempt& attempt, std::optional<ir::SizeArgument> size);
  std::optional<Size> counted(const TensorRef& subject, aten::Question question);
  void rehearse_call(Attempt& attempt, Stack& values);
  void run(const Attempt& attempt, bool as_twin, Stack& values);
  void rehearse_twin(Attempt& attempt);
  void observe_results(Attempt& attempt, const Stack& results);
  void look_at_arguments(Attempt& attempt);
  Traced look_at_tensor(const Attempt& attempt, const Traced& tensor, const at::Tensor& value);
  void rehearse_writes(const Attempt& attempt, Stack& values);
  Results lower(Attempt& attempt);
  std::vector<TensorRef> claim_targets(const Attempt& attempt);

  /// Whether the call makes CPU tensors of numbers alone, such as `torch.tensor([1, 2]) * n`.
  bool is_on_host(const Attempt& attempt);
  void adopt(c10::Device device);
  bool can_fuse(c10::Device device) const {
    return device.is_cuda() || (device.is_cpu() && mode_.emulating);
  }
  bool is_beside_gpu() const { return sees_device_ || device().is_cuda(); }

  Recorder& recorder_;
  Inputs& inputs_ = recorder_.inputs;
  Guards& guards_ = recorder_.plan.guards;
  const Mode& mode_ = recorder_.plan.mode;
  bool sees_device_;
  bool has_computed_ = false;
  std::optional<c10::Device> device_;
  device::Target* target_ = nullptr;
};

}  // namespace jitfuse
