#pragma once

#include "aten/call.h"
#include "script/recorder.h"
#include "script/saved_by_eager.h"

namespace jitfuse::script {

/// Thrown where such calls cannot be fused at all. The plan says so, and keeps its guards.
struct Declined : std::exception {
  explicit Declined(const char* reason) : reason(reason) {}
  const char* reason;
};

/// Thrown where this one call must be interpreted, and nothing is learnt from it: the rehearsal
/// raised an error, or the stream is being captured.
struct Postponed : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Runs `operation`, and throws Postponed if it raises an error.
void rehearse(const std::function<void(Stack&)>& operation, Stack& values);

/// Rehearses the operators of the aten/ table, and has their lowerings record what they mean.
class TensorTracer {
 public:
  TensorTracer(Recorder& recorder, const Mode& mode, bool sees_device)
      : recorder_(recorder), mode_(mode), sees_device_(sees_device) {}

  /// As `OperatorTracer::trace`.
  std::vector<aten::Traced> trace(const Instruction& instruction,
                                  const std::vector<aten::Traced>& arguments, Stack& values);

  /// Where the tensors that were traced live, and what runs their kernels.
  c10::Device device() const { return device_.value_or(c10::kCPU); }
  runtime::Target* target() const { return target_; }

 private:
  using Results = std::vector<aten::Traced>;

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
  void rehearse_call(Attempt& attempt, Stack& values);
  void run(const Attempt& attempt, bool as_twin, Stack& values);
  void rehearse_twin(Attempt& attempt);
  void observe_results(Attempt& attempt, const Stack& results);
  void look_at_arguments(Attempt& attempt);
  aten::Traced look_at_tensor(const Attempt& attempt, const aten::Traced& tensor,
                              const at::Tensor& value);
  void rehearse_writes(const Attempt& attempt, Stack& values);
  Results lower(Attempt& attempt);
  std::vector<aten::TensorRef> claim_targets(const Attempt& attempt);

  /// Whether the call makes CPU tensors of numbers alone, such as `torch.tensor([1, 2]) * n`.
  bool is_on_host(const Attempt& attempt);
  void adopt(c10::Device device);
  bool can_fuse(c10::Device device) const {
    return device.is_cuda() || (device.is_cpu() && mode_.emulating);
  }
  bool is_beside_gpu() const { return sees_device_ || device().is_cuda(); }

  Recorder& recorder_;
  Mode mode_;
  bool sees_device_;
  bool has_computed_ = false;
  std::optional<c10::Device> device_;
  runtime::Target* target_ = nullptr;
};

}  // namespace jitfuse::script
