#include "backward/backward_planner.h"

#include "aten/layout.h"
#include "autodiff/reverse.h"
#include "autodiff/saving.h"
#include "backward/autograd_planner.h"
#include "compile/driver.h"
#include "support/error.h"
#include "support/warnings.h"

namespace jitfuse {
namespace {

class BackwardPlanner {
 public:
  BackwardPlanner(const autodiff::Function& function, const Derivative::Context& context,
                  const Request& request, const Frame& frame, const Registers& symbols)
      : function_(function),
        forward_(*context.forward),
        tape_(forward_.tape),
        frame_(frame),
        request_(backward_->request = request),
        guards_(context.guards.resumed(symbols)),
        history_(context.history),
        autograd_(context.forward, &function, function.outputs.size() + function.saved.size()) {
    for (size_t symbol = 0; symbol < symbols.size(); ++symbol) {
      if (symbols[symbol] != context.guards.symbols()[symbol]) {
        history_.varied[symbol] = true;
      }
    }
  }

  std::unique_ptr<BackwardPlan> run(const std::function<void(size_t)>& fetch) {
    std::vector<Value> gradients;
    gradients.reserve(function_.outputs.size());
    for (int slot = 0; slot < std::ssize(function_.outputs); ++slot) {
      gradients.push_back(request_.span.outputs.contains(slot) ? open_gradient(slot) : Value());
    }
    for (size_t at = 0; at < function_.saved.size(); ++at) {
      autograd_.locate(function_.saved[at], {static_cast<int>(function_.outputs.size() + at)});
    }
    const std::vector<Value> results = pull_back(tape_, function_, gradients, request_.span.inputs,
                                                 request_.differentiable, guards_);
    for (int input = 0; input < std::ssize(results); ++input) {
      if (results[input].graph != nullptr) {
        plan_->results.emplace_back(input, place(results[input], function_.inputs[input]));
      }
    }
    ir::Program program = autograd_.program(std::move(stores_), guards_);
    open_saved(program, fetch);
    compile(std::move(program));
    return std::move(backward_);
  }

 private:
  Size symbol(int64_t value, std::string name = {}) {
    history_.varied.push_back(false);
    return guards_.symbol(value, std::move(name));
  }

  /// Only those that are needed are unpacked, since eager allows the others to have changed.
  void open_saved(const ir::Program& program, const std::function<void(size_t)>& fetch) {
    std::set<int> needed = autograd_.saved();
    const std::vector<bool> live = live_nodes(program);
    for (Id id = 0; id < program.graph.size(); ++id) {
      if (live[id] && program.graph[id].op == Op::Load) {
        needed.insert(program.graph[id].buffer());
      }
    }
    const std::set<int> kept = needed_outside(tape_, function_, request_.span);
    for (size_t at = 0; at < function_.saved.size(); ++at) {
      const int buffer = function_.saved[at];
      if (!kept.contains(buffer)) {
        backward_->spends.push_back(at);
      }
      if (needed.contains(buffer)) {
        fetch(backward_->reads.emplace_back(at));
        open(autograd_.slot_of(buffer), buffer);
      }
    }
  }

  /// Has each call read the tensor's layout, and gives the symbols of its strides.
  std::vector<Size> open(int slot, int buffer) {
    backward_->given[buffer] = slot;
    if (request_.by_aten) {
      return {};
    }
    const at::Tensor& tensor = frame_[slot].toTensor();
    plan_->checks.push_back(
        {0, step::ReadLayout{slot, static_cast<int>(guards_.symbols().size())}});
    const std::string name =
        str(slot < std::ssize(function_.outputs) ? "gradient_" : "saved_", slot);
    addresses_[buffer] =
        symbol(reinterpret_cast<intptr_t>(tensor.const_data_ptr()), name + ".data_ptr()");
    std::ranges::for_each(tensor.sizes(), [&](int64_t size) { symbol(size); });
    std::vector<Size> strides;
    for (const int64_t stride : tensor.strides()) {
      strides.push_back(symbol(stride, str(name, ".stride(", strides.size(), ")")));
    }
    return strides;
  }

  /// The engine has seen to it that a gradient has its output's dtype and sizes.
  Value open_gradient(int slot) {
    const Value output{&tape_.marked(), function_.outputs[slot].value};
    const Shape shape = output.shape();
    const int buffer = static_cast<int>(tape_.buffers().size());
    autograd_.locate(buffer, {slot});
    std::vector<Size> strides = open(slot, buffer);
    std::vector<int> order = ir::natural_order(shape.size());
    if (request_.by_aten) {
      strides = dense_strides(shape, order);
    } else {
      aten::Tensor tensor{.observed = observe(frame_[slot].toTensor())};
      describe_given(tensor, shape, strides, guards_);
      strides = tensor.strides;
      order = tensor.observed.order();
    }
    Size length = 1;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      length = length + (shape[axis] - 1) * strides[axis];
    }
    // Whether eager's second derivative would keep it is not known, so the caller may reuse it.
    const bool is_copied = request_.differentiable && (forward_.saves_as_eager || request_.by_aten);
    tape_.add_buffer({output.dtype(), length, 0},
                     is_copied ? autodiff::Keeping::Never : autodiff::Keeping::Allowed);
    const Value gradient =
        load(tape_.marked(), buffer, output.dtype(), shape, dot(axes_of(shape), strides));
    incoming_.insert(buffer);
    if (!request_.tracked.contains(slot)) {
      known_[tape_.plain_of(gradient.id)] = slot;
      return gradient;
    }
    const Value source = variable(gradient);
    autograd_.add_source(source.id, slot);
    forward_.orders[source.id] = order;
    return source;
  }

  /// The slot that will have the gradient of `input`. Equal gradients are one tensor, as in eager.
  int place(Value gradient, Id input) {
    const std::vector<int> order = forward_.orders.at(input);
    if (is_active(gradient) && request_.differentiable) {
      const Id mark = distinct(gradient).id;
      const int slot = store(tape_.plain_of(mark), order);
      forward_.orders[mark] = order;
      autograd_.add_output({{mark}, {slot, true}});
      return slot;
    }
    const Id value = tape_.plain_of(gradient.id);
    const auto [known, is_new] = known_.try_emplace(value);
    if (is_new) {
      const auto slot = view(value);
      known->second = slot ? *slot : store(value, order);
    }
    return known->second;
  }

  int store(Id value, const std::vector<int>& order) {
    // The engine may add other gradients to this one in place.
    stores_.push_back(autograd_.allocate(value, order, autodiff::Keeping::Never));
    return autograd_.slot_of(stores_.back().buffer);
  }

  /// A gradient that only moves an incoming one is a view of it. A parameter may keep such a view
  /// as its `grad`, so no other input must get the same memory.
  std::optional<int> view(Id value) {
    const ir::Node& node = tape_.plain()[value];
    if (node.op != Op::Load || !incoming_.contains(node.buffer()) || function_.inputs.size() > 1 ||
        request_.by_aten) {
      return std::nullopt;
    }
    auto layout = ir::strided(node.indices[0], node.shape);
    if (!layout) {
      return std::nullopt;
    }
    layout->offset = guards_.resolve(layout->offset);
    views_.push_back(
        {autograd_.add_slot(), autograd_.slot_of(node.buffer()), node.shape, std::move(*layout)});
    return views_.back().slot;
  }

  void compile(ir::Program program) {
    for (int buffer = 0; buffer < std::ssize(program.buffers); ++buffer) {
      program.buffers[buffer].address = addresses_[buffer];
    }
    const Settings& settings = forward_.settings.current();
    std::optional<compile::Partition> kernels;
    try {
      if (!program.stores.empty() && !request_.by_aten) {
        kernels = compile::partition(
            program, {LibrarySettings::current(forward_.device).allowed, request_.deterministic},
            {settings, forward_.target->properties(), history_, guards_});
      }
    } catch (const Failure& failure) {
      report_failure(failure, settings);
    }
    plan_->device = forward_.device;
    plan_->is_backward = true;
    plan_->conditions = guards_.conditions();
    plan_->legend = guards_.legend();
    ir::SizeProgram& sizes = plan_->sizes = ir::SizeProgram(guards_.symbols().size());
    for (const ir::Condition& condition : guards_.conditions()) {
      sizes.require(condition);
    }
    for (const View& each : views_) {
      plan_->assembly.emplace_back(step::MakeView{each.slot, each.base, sizes.compute(each.shape),
                                                  sizes.compute(each.layout.strides),
                                                  sizes.compute(each.layout.offset)});
    }
    autograd_.complete(*plan_, guards_, history_);
    if (!program.stores.empty()) {
      plan_->adopt(std::move(kernels), program, guards_, *forward_.target, history_);
      plan_->spare = std::move(program);
      for (const size_t at :
           plan_->autograd_nodes.nodes.empty() ? backward_->reads : std::vector<size_t>()) {
        plan_->expendable[function_.saved[at]] = autograd_.slot_of(function_.saved[at]);
      }
    }
  }

  struct View {
    int slot;
    int base;
    Shape shape;
    ir::Layout layout;
  };

  const autodiff::Function& function_;
  ForwardTrace& forward_;
  autodiff::Tape& tape_;
  const Frame& frame_;
  std::unique_ptr<BackwardPlan> backward_ = std::make_unique<BackwardPlan>();
  const Request& request_;
  Guards guards_;
  schedule::History history_;
  AutogradPlanner autograd_;
  Plan* plan_ = &backward_->plan;
  std::map<int, Size> addresses_;  ///< of the buffers that are given
  std::set<int> incoming_;
  std::map<Id, int> known_;  ///< the slots of plain values
  std::vector<ir::Store> stores_;
  std::vector<View> views_;
};

}  // namespace

std::unique_ptr<BackwardPlan> plan_backward(const autodiff::Function& function,
                                            const Derivative::Context& context,
                                            const Request& request, const Frame& frame,
                                            const Registers& symbols,
                                            const std::function<void(size_t)>& fetch) {
  return BackwardPlanner(function, context, request, frame, symbols).run(fetch);
}

}  // namespace jitfuse
