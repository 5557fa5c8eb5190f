#pragma once

#include "autodiff/functions.h"
#include "backward/autograd_node.h"
#include "backward/saved_tensors.h"
#include "backward/wiring.h"

namespace jitfuse {

/// What a traced plan leaves for all its backward passes, of any order.
struct ForwardTrace {
  autodiff::Tape tape;
  c10::Device device;
  device::Target* target;
  RegionSettings settings;
  bool saves_as_eager;
  std::map<Id, std::vector<int>> orders;  ///< of the axes of each marked tensor, in memory
  std::unique_ptr<std::mutex> planning = std::make_unique<std::mutex>();
};

/// What kind of backward pass a call is, layouts aside.
struct Request {
  autodiff::Span span;  ///< the outputs that have a gradient, and the inputs that want one
  BitSet tracked;       ///< those of the gradients that have a history which matters
  bool differentiable = false;
  bool deterministic = false;
  /// ATen computes it, since kernels cannot read the tensors or a dispatch mode must see the work.
  bool by_aten = false;

  bool operator==(const Request&) const = default;
};

struct BackwardPlan {
  Request request;
  /// Its frame holds the outputs' gradients and then the saved tensors, and its first registers the
  /// forward call's symbols. Each of its `results` is an input's number and a slot.
  Plan plan;
  std::vector<size_t> reads;   ///< the saved tensors that it needs, by their numbers
  std::vector<size_t> spends;  ///< those that no other pass can need, unless the graph is retained
  std::map<int, int> given;    ///< the slot of each buffer that it is given
};

/// The backward of one function of a tape. It has a plan for each kind of call.
class Derivative {
 public:
  /// `guards` and `history` are those of the pass that the function belongs to.
  struct Context {
    std::shared_ptr<ForwardTrace> forward;
    Guards guards;
    schedule::History history;
  };

  /// What one forward call has left.
  struct Call {
    const Registers& symbols;
    SavedTensors& saved;
    /// Those that have been unpacked, which checkpointing allows once in a backward pass.
    Tensors& unpacked;
    /// Of the inputs and then of the outputs. It is called only for a second derivative's sake.
    c10::function_ref<Edges()> edges;
    bool retains;
  };

  Derivative(autodiff::Function function, std::shared_ptr<const Context> context);

  const Wiring& wiring() const { return wiring_; }
  size_t inputs() const { return function_.inputs.size(); }
  size_t outputs() const { return function_.outputs.size(); }

  /// The gradients of the inputs. If it `is_last` in a backward pass that does not retain the
  /// graph, it frees each saved tensor after its last use.
  Tensors run(Tensors gradients, const BitSet& wanted, const Call& call, bool is_last);

 private:
  /// A plan that accepts the call. Past the limit on plans, it serves only that, and is in `own`.
  BackwardPlan& find_plan(const Request& request, const Call& call, Frame& frame,
                          Registers& registers, std::unique_ptr<BackwardPlan>& own);

  autodiff::Function function_;
  Wiring wiring_;
  std::shared_ptr<const Context> context_;
  AppendList<BackwardPlan> plans_;
};

}  // namespace jitfuse
