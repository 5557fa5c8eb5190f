#include "script/autograd_node.h"

#include <ATen/ops/empty_strided.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/functions/basic_ops.h>

#include "script/backend.h"
#include "script/derivative.h"
#include "script/incoming.h"
#include "script/witness.h"

namespace jitfuse::script {
namespace {

namespace autograd = torch::autograd;

using NodePointer = decltype(autograd::Edge::function);

/// Older versions of PyTorch hold nodes by shared_ptr, and need a deleter that does not recurse.
template <class Node, class... Arguments>
NodePointer make_node(Arguments&&... arguments) {
  if constexpr (std::is_base_of_v<c10::intrusive_ptr_target, Node>) {
    return c10::make_intrusive<Node>(std::forward<Arguments>(arguments)...);
  } else {
    return {new Node(std::forward<Arguments>(arguments)...), [](auto* node) { deleteNode(node); }};
  }
}

/// A saved tensor, which comes back in the layout that the backward program was written for.
class Saved {
 public:
  /// A result is saved without its history, which would hold on to the node.
  Saved(const at::Tensor& tensor, bool made_here)
      : variable_(made_here ? at::Tensor(tensor.tensor_data()) : tensor, /*is_output=*/false),
        sizes_(tensor.sizes()),
        strides_(tensor.strides()),
        options_(tensor.options()) {}

  at::Tensor unpack() const {
    at::Tensor tensor = variable_.unpack();
    TORCH_CHECK(tensor.defined() && tensor.sizes() == c10::IntArrayRef(sizes_),
                "a tensor that jitfuse saved for backward had the sizes ", c10::IntArrayRef(sizes_),
                ", but has come back with others, from a saved-tensor hook or through `.data`");
    if (tensor.strides() == c10::IntArrayRef(strides_) && tensor.dtype() == options_.dtype() &&
        tensor.device() == options_.device() && TensorKind::of(tensor).is_plain()) {
      return tensor;
    }
    const at::NoGradGuard untracked;
    at::Tensor restored = at::empty_strided(sizes_, strides_, options_);
    at::Tensor once = restored;  // without the axes that repeat
    for (int64_t axis = 0; axis < tensor.dim(); ++axis) {
      if (strides_[axis] == 0) {
        once = once.slice(axis, 0, 1);
        tensor = tensor.slice(axis, 0, 1);
      }
    }
    once.copy_(tensor);
    return restored;
  }

  void release() { variable_.reset_data(); }

 private:
  autograd::SavedVariable variable_;
  at::DimVector sizes_;
  at::DimVector strides_;
  at::TensorOptions options_;
};

class FusedBackward : public autograd::Node {
 public:
  FusedBackward(std::shared_ptr<Derivative> derivative, std::shared_ptr<const Registers> symbols,
                Edges edges)
      : Node(std::move(edges)), derivative_(std::move(derivative)), symbols_(std::move(symbols)) {}

  std::string name() const override { return "FusedBackward"; }

  void save(const at::Tensor& tensor, bool made_here) {
    try {
      saved_.emplace_back(tensor, made_here);
    } catch (const std::exception&) {
      if (!take_checkpoint_stop()) {
        throw;
      }
      const WithoutSavedTensorHooks plainly;
      saved_.emplace_back(tensor, made_here);
    }
  }

  void will_release_variables() override { is_retained_ = false; }

  void release_variables() override {
    const std::lock_guard lock(mutex_);
    if (!derivative_->awaits_more(served_)) {
      std::ranges::for_each(saved_, &Saved::release);
    }
  }

 private:
  autograd::variable_list apply(autograd::variable_list&& gradients) override {
    const bool is_retained = is_retained_.exchange(true);
    const Witnessed witnessed(witness_);
    if (witness_) {
      witness_->returns_to(place_);
    }
    std::vector<bool> wanted(num_outputs());
    for (size_t at = 0; at < wanted.size(); ++at) {
      wanted[at] = task_should_compute_output(at);
    }
    if (std::ranges::none_of(gradients, &at::Tensor::defined)) {
      return autograd::variable_list(wanted.size());
    }
    std::vector<at::Tensor> saved;
    {
      const std::lock_guard lock(mutex_);
      std::ranges::transform(saved_, std::back_inserter(saved), &Saved::unpack);
      served_.resize(gradients.size());
      for (size_t at = 0; at < gradients.size(); ++at) {
        served_[at] = served_[at] || gradients[at].defined();
      }
    }
    if (!is_retained) {
      release_variables();  // now, so that the run can free each after its last use
    }
    return with_plain_gradients(std::move(gradients), [&](Tensors plain, bool is_last) {
      return derivative_->run(std::move(plain), wanted, is_last ? std::move(saved) : Tensors(saved),
                              *symbols_, next_edges());
    });
  }

  std::shared_ptr<Derivative> derivative_;
  std::shared_ptr<const Registers> symbols_;
  std::shared_ptr<Witness> witness_ = Witness::current();
  int place_ = witness_ ? witness_->place() : 0;
  std::vector<Saved> saved_;
  std::atomic<bool> is_retained_ = true;  ///< unless the engine says otherwise before a call
  std::vector<bool> served_;              ///< the outputs that have had a gradient
};

/// When its base is written to, autograd requires of a view that it is its node's first output.
autograd::Edge edge_for(const at::Tensor& output, const NodePointer& node) {
  autograd::Edge edge(node, node->add_input_metadata(output));
  if (edge.input_nr == 0 || !output.is_view()) {
    return edge;
  }
  const NodePointer relay = make_node<autograd::Identity>();
  relay->add_next_edge(std::move(edge));
  return {relay, relay->add_input_metadata(output)};
}

}  // namespace

void record_lineage(const Lineage& lineage, const Frame& frame, const Registers& registers,
                    Edges edges) {
  for (const int slot : lineage.sources) {
    edges.push_back(autograd::impl::gradient_edge(frame[slot].toTensor()));
  }
  const auto symbols = std::make_shared<const Registers>(
      registers.begin(), registers.begin() + static_cast<ptrdiff_t>(lineage.symbols));
  for (const Lineage::Node& each : lineage.nodes) {
    Edges next;
    next.reserve(each.inputs.size());
    for (const int input : each.inputs) {
      next.push_back(edges[input]);
    }
    const NodePointer node = make_node<FusedBackward>(each.derivative, symbols, std::move(next));
    auto* const fused = static_cast<FusedBackward*>(node.get());
    for (const auto& [slot, made_here] : each.outputs) {
      const at::Tensor& output = frame[slot].toTensor();
      const autograd::Edge& edge = edges.emplace_back(edge_for(output, node));
      if (made_here) {
        autograd::impl::set_gradient_edge(output, edge);
      } else {
        autograd::impl::rebase_history(output, edge);
      }
    }
    for (const auto& [slot, made_here] : each.saved) {
      fused->save(frame[slot].toTensor(), made_here);
    }
  }
}

bool has_derivative(const at::Tensor& result) {
  return dynamic_cast<const autograd::NotImplemented*>(result.grad_fn().get()) == nullptr;
}

void give_some_history(const at::Tensor& stand_in) {
  at::Tensor tensor = stand_in;
  autograd::create_gradient_edge(tensor, make_node<autograd::Error>("a rehearsal has no backward"));
}

}  // namespace jitfuse::script
