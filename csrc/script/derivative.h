#pragma once

#include "autodiff/functions.h"
#include "script/autograd_node.h"

namespace jitfuse::script {

/// What a traced plan leaves for all its backward passes, of any order.
struct Ancestry {
  Ancestry(autodiff::Tape tape, c10::Device device, runtime::Target* target)
      : tape(std::move(tape)), device(device), target(target) {}

  autodiff::Tape tape;
  std::map<ir::Id, std::vector<int>> orders;  ///< of the axes of each marked tensor, in memory
  c10::Device device;
  runtime::Target* target;
  std::mutex planning;
};

/// The backward of one function of a tape. It has a plan for each kind of call: which gradients
/// come and in which layout, which are wanted, and whether they are to have a history.
class Derivative {
 public:
  /// `guards` and `history` are those of the pass that the function belongs to.
  struct Setting {
    std::shared_ptr<Ancestry> ancestry;
    ir::Guards guards;
    schedule::History history;
  };

  Derivative(autodiff::Function function, std::vector<bool> visible,
             std::shared_ptr<const Setting> setting);

  /// The gradients of the inputs, whose `edges` are given. `symbols` are those of the forward call.
  /// What only `saved` holds is freed after its last use.
  std::vector<at::Tensor> run(std::vector<at::Tensor> gradients, const std::vector<bool>& wanted,
                              std::vector<at::Tensor> saved, const Registers& symbols,
                              const Edges& edges);

  /// Whether what is saved must stay for another backward, after those from the `served` outputs.
  bool awaits_more(const std::vector<bool>& served) const;

 private:
  struct Backward {
    std::vector<bool> request;
    std::unique_ptr<Plan> plan;
  };

  autodiff::Function function_;
  std::vector<bool> visible_;
  std::shared_ptr<const Setting> setting_;
  AppendList<Backward> plans_;
};

}  // namespace jitfuse::script
