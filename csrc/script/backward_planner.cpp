#include "script/backward_planner.h"

#include "aten/layout.h"
#include "autodiff/reverse.h"
#include "autodiff/saving.h"
#include "ir/simplify.h"
#include "script/pass.h"
#include "script/recorder.h"
#include "support/error.h"
#include "support/warnings.h"

namespace jitfuse::script {
namespace {

using ir::Id;
using ir::Size;
using ir::Value;

class BackwardPlanner {
 public:
  BackwardPlanner(const autodiff::Function& function, const Derivative::Setting& setting,
                  const Request& request, const Frame& frame, const Registers& symbols)
      : function_(function),
        ancestry_(*setting.ancestry),
        tape_(ancestry_.tape),
        frame_(frame),
        request_(backward_->request = request),
        guards_(setting.guards.resumed(symbols)),
        history_(setting.history),
        pass_(setting.ancestry, &function, function.outputs.size() + function.saved.size()) {
    for (size_t symbol = 0; symbol < symbols.size(); ++symbol) {
      if (symbols[symbol] != setting.guards.symbols()[symbol]) {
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
      pass_.locate(function_.saved[at], {static_cast<int>(function_.outputs.size() + at)});
    }
    const std::vector<Value> results = pull_back(tape_, function_, gradients, request_.span.inputs,
                                                 request_.differentiable, guards_);
    for (int input = 0; input < std::ssize(results); ++input) {
      if (results[input].graph != nullptr) {
        plan_->results.emplace_back(input, place(results[input], function_.inputs[input]));
      }
    }
    ir::Program program = pass_.program(std::move(stores_), guards_);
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
    std::set<int> needed = pass_.saved();
    const std::vector<bool> live = live_nodes(program);
    for (Id id = 0; id < program.graph.size(); ++id) {
      if (live[id] && program.graph[id].op == ir::Op::Load) {
        needed.insert(program.graph[id].tag);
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
        open(pass_.slot_of(buffer), buffer);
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
    const ir::Shape shape = output.shape();
    const int buffer = static_cast<int>(tape_.buffers().size());
    pass_.locate(buffer, {slot});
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
    const bool is_copied =
        request_.differentiable && (ancestry_.saves_as_eager || request_.by_aten);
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
    pass_.add_source(source.id, slot);
    ancestry_.orders[source.id] = order;
    return source;
  }

  /// The slot that will have the gradient of `input`. Equal gradients are one tensor, as in eager.
  int place(Value gradient, Id input) {
    const std::vector<int> order = ancestry_.orders.at(input);
    if (is_active(gradient) && request_.differentiable) {
      const Id mark = distinct(gradient).id;
      const int slot = store(tape_.plain_of(mark), order);
      ancestry_.orders[mark] = order;
      pass_.add_output({{mark}, {slot, true}});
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
    stores_.push_back(pass_.allocate(value, order, autodiff::Keeping::Never));
    return pass_.slot_of(stores_.back().buffer);
  }

  /// A gradient that only moves an incoming one is a view of it. A parameter may keep such a view
  /// as its `grad`, so no other input must get the same memory.
  std::optional<int> view(Id value) {
    const ir::Node& node = tape_.plain()[value];
    if (node.op != ir::Op::Load || !incoming_.contains(node.tag) || function_.inputs.size() > 1 ||
        request_.by_aten) {
      return std::nullopt;
    }
    auto layout = ir::strided(node.indices[0], node.shape);
    if (!layout) {
      return std::nullopt;
    }
    layout->offset = guards_.resolve(layout->offset);
    views_.push_back({pass_.add_slot(), pass_.slot_of(node.tag), node.shape, std::move(*layout)});
    return views_.back().slot;
  }

  void compile(ir::Program program) {
    for (int buffer = 0; buffer < std::ssize(program.buffers); ++buffer) {
      program.buffers[buffer].address = addresses_[buffer];
    }
    std::optional<runtime::Partition> kernels;
    try {
      if (!program.stores.empty() && !request_.by_aten) {
        kernels = partition_for(ancestry_.device, *ancestry_.target, program, history_, guards_);
      }
    } catch (const Failure& failure) {
      report_failure(failure);
    }
    plan_->device = ancestry_.device;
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
    pass_.complete(*plan_, guards_, history_);
    if (!program.stores.empty()) {
      plan_->adopt(std::move(kernels), program, guards_, *ancestry_.target, history_);
      plan_->spare = std::move(program);
      for (const size_t at :
           plan_->lineage.nodes.empty() ? backward_->reads : std::vector<size_t>()) {
        plan_->expendable[function_.saved[at]] = pass_.slot_of(function_.saved[at]);
      }
    }
  }

  struct View {
    int slot;
    int base;
    ir::Shape shape;
    ir::Layout layout;
  };

  const autodiff::Function& function_;
  Ancestry& ancestry_;
  autodiff::Tape& tape_;
  const Frame& frame_;
  std::unique_ptr<BackwardPlan> backward_ = std::make_unique<BackwardPlan>();
  const Request& request_;
  ir::Guards guards_;
  schedule::History history_;
  Pass pass_;
  Plan* plan_ = &backward_->plan;
  std::map<int, Size> addresses_;  ///< of the buffers that are given
  std::set<int> incoming_;
  std::map<Id, int> known_;  ///< the slots of plain values
  std::vector<ir::Store> stores_;
  std::vector<View> views_;
};

}  // namespace

std::unique_ptr<BackwardPlan> plan_backward(const autodiff::Function& function,
                                            const Derivative::Setting& setting,
                                            const Request& request, const Frame& frame,
                                            const Registers& symbols,
                                            const std::function<void(size_t)>& fetch) {
  return BackwardPlanner(function, setting, request, frame, symbols).run(fetch);
}

}  // namespace jitfuse::script
