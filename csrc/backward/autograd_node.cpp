#include "backward/autograd_node.h"

#include <torch/csrc/autograd/functions/basic_ops.h>
#include <torch/csrc/autograd/graph_task.h>

#include "backward/compiled_autograd.h"
#include "backward/derivative.h"
#include "backward/incoming.h"
#include "plan/observer.h"

namespace jitfuse {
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

/// Whether the engine runs `node` in this backward pass, if it reaches it.
bool is_needed(autograd::Node* node) {
  const auto* table = autograd::get_current_graph_task_exec_info();
  if (table == nullptr || table->empty()) {
    return true;
  }
  const auto found = table->find(node);
  return found != table->end() && found->second.needed_;
}

/// One forward call of a function, which its receivers and senders share.
class Record {
 public:
  Record(std::shared_ptr<Derivative> derivative, std::shared_ptr<const Registers> symbols)
      : derivative_(std::move(derivative)), symbols_(std::move(symbols)) {}

  const Wiring& wiring() const { return derivative_->wiring(); }

  /// The inputs of a sender that this backward pass wants.
  BitSet wanted_of(int sender) const {
    BitSet wanted;
    const std::vector<int>& inputs = wiring().senders[sender].inputs;
    for (size_t at = 0; at < inputs.size(); ++at) {
      if (senders[sender]->task_should_compute_output(at)) {
        wanted.insert(inputs[at]);
      }
    }
    return wanted;
  }

  /// Computes for one sender alone, from the gradients of the outputs that reach it.
  Tensors serve(int sender, Tensors given, const BitSet& wanted, bool retains) {
    Tensors unpacked;
    if (wiring().is_one_node()) {
      return compute(std::move(given), wanted, unpacked, retains, /*is_last=*/true);
    }
    Tensors gradients(derivative_->outputs());
    for (size_t at = 0; at < given.size(); ++at) {
      gradients[wiring().senders[sender].outputs[at]] = std::move(given[at]);
    }
    Tensors results = compute(std::move(gradients), wanted, unpacked, retains, /*is_last=*/true);
    return take(sender, results);
  }

  void receive(int receiver, at::Tensor gradient) {
    Visit& visit = current_visit();
    visit.received.insert(receiver);
    visit.gradients[receiver] = std::move(gradient);
    for (const int sender : wiring().receivers[receiver]) {
      if (is_needed(senders[sender])) {
        visit.due.insert(sender);
      }
    }
  }

  Tensors send(int sender) {
    Visit& visit = current_visit();
    const bool is_complete = !awaits_receiver(visit);
    if (!visit.computed.contains(sender)) {
      BitSet wanted;
      for (const int each : is_complete ? visit.due : std::set{sender}) {
        if (!visit.computed.contains(each)) {
          visit.computed.insert(each);
          wanted |= wanted_of(each);
        }
      }
      Tensors results =
          compute(is_complete ? std::move(visit.gradients) : visit.gradients, wanted,
                  visit.unpacked, autograd::get_current_graph_task_keep_graph(), is_complete);
      for (size_t at = 0; at < results.size(); ++at) {
        visit.results[at] = wanted.contains(at) ? std::move(results[at]) : visit.results[at];
      }
    }
    Tensors results = take(sender, visit.results);
    visit.due.erase(sender);
    if (is_complete && visit.due.empty()) {
      const std::lock_guard lock(mutex_);
      visits_.erase(autograd::get_current_graph_task_id());
    }
    return results;
  }

  /// A node is gone with the last tensor that leads to it.
  void forget(const autograd::Node* node) {
    const std::lock_guard lock(mutex_);
    std::ranges::replace(receivers, node, nullptr);
    std::ranges::replace(senders, node, nullptr);
  }

  SavedTensors saved;
  c10::SmallVector<autograd::Node*, 1> receivers;
  c10::SmallVector<autograd::Node*, 1> senders;

 private:
  /// How far one backward pass has come.
  struct Visit {
    Tensors gradients;
    Tensors results;
    Tensors unpacked;
    BitSet received;
    BitSet computed;    ///< senders
    std::set<int> due;  ///< senders that have yet to run
  };

  Visit& current_visit() {
    const std::lock_guard lock(mutex_);
    const auto [visit, is_new] = visits_.try_emplace(autograd::get_current_graph_task_id());
    if (is_new) {
      visit->second = {Tensors(derivative_->outputs()), Tensors(derivative_->inputs())};
    }
    return visit->second;
  }

  /// The engine runs later nodes first, so only a gradient from another device is ever late.
  bool awaits_receiver(const Visit& visit) {
    const auto* reached = autograd::get_current_graph_task_nodes_in_graph();
    const std::lock_guard lock(mutex_);
    for (size_t at = 0; reached != nullptr && at < receivers.size(); ++at) {
      if (!visit.received.contains(at) && reached->contains(receivers[at]) &&
          is_needed(receivers[at])) {
        return true;
      }
    }
    return false;
  }

  Tensors take(int sender, Tensors& results) const {
    Tensors own;
    for (const int input : wiring().senders[sender].inputs) {
      own.push_back(std::move(results[input]));
    }
    return own;
  }

  Tensors compute(Tensors gradients, const BitSet& wanted, Tensors& unpacked, bool retains,
                  bool is_last) {
    if (wanted.empty() || std::ranges::none_of(gradients, &at::Tensor::defined)) {
      return Tensors(derivative_->inputs());
    }
    const ObserverGuard observed(observer_);
    if (observer_) {
      observer_->returns_to(place_);
    }
    BitSet served;
    for (size_t at = 0; at < gradients.size(); ++at) {
      if (gradients[at].defined()) {
        served.insert(at);
      }
    }
    const auto edges = [&] { return edges_from(served); };
    const Derivative::Call call{*symbols_, saved, unpacked, edges, retains};
    return with_plain_gradients(std::move(gradients), [&](Tensors plain, bool is_last_member) {
      return derivative_->run(std::move(plain), wanted, call, is_last && is_last_member);
    });
  }

  /// To the inputs that the `served` outputs reach, and to those outputs. Others may be gone.
  Edges edges_from(const BitSet& served) const {
    Edges edges(derivative_->inputs() + derivative_->outputs());
    for (size_t number = 0; number < receivers.size(); ++number) {
      if (!served.contains(number)) {
        continue;
      }
      edges[derivative_->inputs() + number] = {receivers[number]->getptr(), 0};
      for (const int sender : wiring().receivers[number]) {
        const std::vector<int>& inputs = wiring().senders[sender].inputs;
        for (size_t at = 0; at < inputs.size(); ++at) {
          edges[inputs[at]] = senders[sender]->next_edge(at);
        }
      }
    }
    return edges;
  }

  std::shared_ptr<Derivative> derivative_;
  std::shared_ptr<const Registers> symbols_;
  std::shared_ptr<Observer> observer_ = Observer::current();
  int place_ = observer_ ? observer_->place() : 0;
  std::mutex mutex_;
  std::map<int, Visit> visits_;  ///< by the engine's number for the pass
};

/// A receiver, a sender, or both.
class FusedBackward : public autograd::Node {
 public:
  enum class Role : uint8_t { Receiver, Sender, Both };

  FusedBackward(std::shared_ptr<Record> record, Role role, int number, Edges edges)
      : Node(std::move(edges)), record_(std::move(record)), role_(role), number_(number) {}
  ~FusedBackward() override { record_->forget(this); }

  std::string name() const override { return "FusedBackward"; }

  void compiled_args(autograd::CompiledNodeArgs& arguments) const override {
    late_.collect(arguments, static_cast<int>(role_), this);
  }

  /// Compiled autograd passes gradients along the edges, so each sender computes its own.
  Tensors apply_with_saved(const Tensors& gradients, autograd::SwapSavedVariables& saved) override {
    if (role_ == Role::Receiver) {
      return Tensors(num_outputs(), gradients[0]);
    }
    BitSet edges;
    for (size_t at = 0; at < num_outputs(); ++at) {
      if (task_should_compute_output(at)) {
        edges.insert(at);
      }
    }
    return late_.trace(saved, *this, gradients, [edges](const Node& node, Tensors given) {
      const auto& self = static_cast<const FusedBackward&>(node);
      const std::vector<int>& inputs = self.record_->wiring().senders[self.number_].inputs;
      BitSet wanted;
      for (size_t at = 0; at < inputs.size(); ++at) {
        if (edges.contains(at)) {
          wanted.insert(inputs[at]);
        }
      }
      return self.record_->serve(self.number_, std::move(given), wanted, /*retains=*/true);
    });
  }

 private:
  Tensors apply(Tensors&& gradients) override {
    if (role_ == Role::Both) {
      return record_->serve(0, std::move(gradients), record_->wanted_of(0),
                            autograd::get_current_graph_task_keep_graph());
    }
    if (role_ == Role::Sender) {
      return record_->send(number_);
    }
    record_->receive(number_, std::move(gradients[0]));
    return Tensors(num_outputs());
  }

  std::shared_ptr<Record> record_;
  Role role_;
  int number_;
  mutable LateCall late_;
};

/// Makes the nodes of one function, and appends the edges of its outputs to `edges`.
void wire(const AutogradNodes::Node& function, const std::shared_ptr<Record>& record,
          const Frame& frame, Edges& edges) {
  using Role = FusedBackward::Role;
  const Wiring& wiring = record->wiring();
  const auto output = [&](int at) -> const at::Tensor& {
    return frame[function.outputs[at].slot].toTensor();
  };
  const auto add_node = [&](Role role, size_t number, Edges next, const std::vector<int>& outputs) {
    NodePointer node =
        make_node<FusedBackward>(record, role, static_cast<int>(number), std::move(next));
    std::ranges::for_each(outputs, [&](int at) { node->add_input_metadata(output(at)); });
    return node;
  };
  c10::SmallVector<NodePointer, 1> senders;
  for (const Wiring::Sender& sender : wiring.senders) {
    Edges next;
    next.reserve(sender.inputs.size());
    std::ranges::for_each(sender.inputs,
                          [&](int at) { next.push_back(edges[function.inputs[at]]); });
    senders.push_back(add_node(wiring.is_one_node() ? Role::Both : Role::Sender, senders.size(),
                               std::move(next), sender.outputs));
    record->senders.push_back(senders.back().get());
  }
  for (int at = 0; at < std::ssize(wiring.receivers); ++at) {
    NodePointer node = senders[0];
    if (!wiring.is_one_node()) {
      Edges next;
      for (const int sender : wiring.receivers[at]) {
        const std::vector<int>& all = wiring.senders[sender].outputs;
        next.emplace_back(senders[sender], std::ranges::lower_bound(all, at) - all.begin());
      }
      node = add_node(Role::Receiver, at, std::move(next), {at});
    }
    record->receivers.push_back(node.get());
    edges.emplace_back(std::move(node), 0);
  }
}

}  // namespace

void add_autograd_nodes(const AutogradNodes& autograd_nodes, const Frame& frame,
                        const Registers& registers, Edges edges) {
  for (const int slot : autograd_nodes.sources) {
    edges.push_back(autograd::impl::gradient_edge(frame[slot].toTensor()));
  }
  const auto symbols = std::make_shared<const Registers>(
      registers.begin(), registers.begin() + static_cast<ptrdiff_t>(autograd_nodes.symbols));
  for (const AutogradNodes::Node& function : autograd_nodes.nodes) {
    const auto record = std::make_shared<Record>(function.derivative, symbols);
    size_t next = edges.size();
    wire(function, record, frame, edges);
    for (const auto& [slot, made_here] : function.outputs) {
      if (made_here) {
        autograd::impl::set_gradient_edge(frame[slot].toTensor(), edges[next++]);
      } else {
        autograd::impl::rebase_history(frame[slot].toTensor(), edges[next++]);
      }
    }
    for (const auto& [slot, itself] : function.saved) {
      record->saved.add(frame[slot].toTensor(), itself);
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

}  // namespace jitfuse
