#include "script/bytecode.h"

#include <torch/csrc/jit/ir/constants.h>
#include <torch/csrc/jit/ir/ir.h>
#include <torch/csrc/jit/runtime/interpreter.h>

#include <mutex>
#include <set>

#include "support/error.h"

namespace jitfuse::script {

namespace jit = torch::jit;
namespace prim = c10::prim;

namespace {

std::shared_ptr<jit::Graph> graph_around(jit::Node* node) {
  auto graph = std::make_shared<jit::Graph>();
  const auto as_input = [&](jit::Value* value) {
    return graph->addInput()->setType(value->type());
  };
  for (jit::Value* output : graph->appendNode(graph->createClone(node, as_input))->outputs()) {
    graph->registerOutput(output);
  }
  return graph;
}

}  // namespace

struct Interpreted::State {
  std::function<std::shared_ptr<jit::Graph>()> make_graph;
  std::once_flag once;
  jit::Code code;
};

Interpreted::Interpreted(std::function<std::shared_ptr<jit::Graph>()> make_graph)
    : state_(std::make_shared<State>()) {
  state_->make_graph = std::move(make_graph);
}

// A GraphExecutor would optimise the graph.
void Interpreted::operator()(Stack& stack) const {
  std::call_once(state_->once, [&] { state_->code = jit::Code(state_->make_graph(), ""); });
  jit::InterpreterState(state_->code).run(stack);
}

/// Emits instructions over numbered values, then gives values whose lives do not overlap one slot.
class Bytecode::Builder {
 public:
  Builder(Bytecode& code, jit::Graph& graph) : code_(code) {
    define(graph.inputs(), 0);
    emit(graph.block());
    code_.results_ = use(graph.outputs());
    assign_slots();
  }

 private:
  struct Life {
    int reserved_from;
    int first;
    int last;
    int reserved_until;
    size_t loops;  ///< how many enclose its definition
    std::string name;
  };

  int pc() const { return code_.size(); }

  int fresh(int first) {
    lives_.push_back({pc(), first, first - 1, first - 1, loops_.size()});
    return static_cast<int>(lives_.size() - 1);
  }

  std::vector<int> define(at::ArrayRef<jit::Value*> values, int first) {
    std::vector<int> numbers;
    for (const jit::Value* value : values) {
      numbers.push_back(numbers_[value] = fresh(first));
      lives_.back().name =
          value->hasDebugName() ? value->debugNameBase() : "%" + value->debugName();
    }
    return numbers;
  }

  int use(int number) {
    if (number >= 0) {
      Life& life = lives_[number];
      life.last = std::max(life.last, pc());
      if (life.loops < loops_.size()) {
        loops_[life.loops].push_back(number);  // every iteration needs it
      }
    }
    return number;
  }

  std::vector<int> use(at::ArrayRef<jit::Value*> values, std::vector<int> numbers = {}) {
    for (const jit::Value* value : values) {
      numbers.push_back(use(numbers_.at(value)));
    }
    return numbers;
  }

  int add(Role role, std::vector<int> inputs, std::vector<int> outputs) {
    code_.instructions_.push_back({role, std::move(inputs), std::move(outputs)});
    return pc() - 1;
  }

  /// The outputs of an `If` or a `Loop` have a slot from its start, and a value from here on.
  void deliver(const std::vector<int>& outputs) {
    for (const int output : outputs) {
      lives_[output].first = pc();
      lives_[output].last = pc() - 1;
    }
  }

  void emit(jit::Block* block) {
    for (jit::Node* node : block->nodes()) {
      if (node->kind() == prim::Constant) {
        code_.constants_.push_back(jit::toIValue(node->output()).value());
        numbers_[node->output()] = -static_cast<int>(code_.constants_.size());
      } else if (node->kind() == prim::If) {
        emit_if(node);
      } else if (node->kind() == prim::Loop) {
        emit_loop(node);
      } else {
        emit_operator(node);
      }
    }
  }

  void emit_if(jit::Node* node) {
    const std::vector<int> outputs = define(node->outputs(), pc());
    const int branch = add(Role::Branch, use(node->inputs()), {});
    std::vector<int> jumps;
    for (jit::Block* block : node->blocks()) {
      code_.instructions_[branch].target = pc();
      emit(block);
      jumps.push_back(add(Role::Jump, use(block->outputs()), outputs));
    }
    for (const int jump : jumps) {
      code_.instructions_[jump].target = pc();
    }
    deliver(outputs);
  }

  void emit_loop(jit::Node* node) {
    jit::Block* body = node->blocks()[0];
    const std::vector<int> outputs = define(node->outputs(), pc());
    const std::vector<int> initial = use(node->inputs());
    loops_.emplace_back();
    std::vector<int> state = define(body->inputs(), pc() + 1);
    state.insert(state.begin() + 1, fresh(pc() + 1));
    add(Role::EnterLoop, initial, state);

    const int test =
        add(Role::TestLoop,
            use(body->inputs().slice(1), {use(state[0]), use(initial[0]), use(state[1])}), outputs);
    emit(body);
    const int repeat = add(Role::RepeatLoop, use(body->outputs(), {use(state[0])}), state);
    code_.instructions_[repeat].target = test;
    code_.instructions_[test].target = pc();
    for (const int number : loops_.back()) {
      lives_[number].last = repeat;
    }
    for (const int number : state) {
      lives_[number].reserved_until = repeat;
    }
    loops_.pop_back();
    deliver(outputs);
  }

  void emit_operator(jit::Node* node) {
    constexpr int kMostInstructions = 200000;
    if (pc() == kMostInstructions) {
      throw Limit(str("a region has more than ", kMostInstructions, " operators"));
    }
    const auto role = role_of(node);
    ensure(role.has_value(), "a region holds ", name_of(node), ", which it cannot run");
    std::vector<int> inputs = use(node->inputs());
    Instruction& instruction =
        code_.instructions_[add(*role, std::move(inputs), define(node->outputs(), pc() + 1))];
    instruction.name = name_of(node);
    instruction.schema = node->maybeSchema();
    instruction.line = locator_of(node);
    instruction.meaning = meaning_of(node);
    instruction.type = node->outputs().empty() ? nullptr : node->output(0)->type();
    instruction.graph = [node] { return graph_around(node); };
    instruction.run = instruction.interpret = Interpreted(instruction.graph);
    if (*role == Role::Attribute || *role == Role::SetAttribute) {
      const auto& owner = node->input(0)->type()->expectRef<c10::ClassType>();
      instruction.attribute = owner.getAttributeSlot(node->s(c10::attr::name));
    } else if (node->maybeOperator() != nullptr && node->kind() != prim::unchecked_cast &&
               !instruction.schema->is_vararg()) {
      instruction.run = [operation = node->getOperation()](Stack& stack) mutable {
        operation(stack);
      };
    }
  }

  void assign_slots() {
    std::vector<int> slots(lives_.size());
    std::multimap<int, int> busy_until;
    for (size_t number = 0; number < lives_.size(); ++number) {
      const Life& life = lives_[number];
      const bool is_input = life.first == 0;
      if (!is_input && !busy_until.empty() && busy_until.begin()->first < life.reserved_from) {
        slots[number] = busy_until.extract(busy_until.begin()).mapped();
      } else {
        slots[number] = static_cast<int>(code_.slots_++);
      }
      busy_until.emplace(std::max({life.last, life.reserved_until, 0}), slots[number]);
      code_.lifetimes_.push_back({slots[number], life.first, life.last, life.name});
      if (life.last + 1 < pc()) {
        code_.instructions_[life.last + 1].dying.push_back(slots[number]);
      }
    }
    const auto rename = [&](std::vector<int>& numbers) {
      for (int& number : numbers) {
        number = number >= 0 ? slots[number] : number;
      }
    };
    for (Instruction& instruction : code_.instructions_) {
      rename(instruction.inputs);
      rename(instruction.outputs);
    }
    rename(code_.results_);
  }

  Bytecode& code_;
  std::unordered_map<const jit::Value*, int> numbers_;
  std::vector<Life> lives_;
  std::vector<std::vector<int>> loops_;  ///< for each open loop, what it uses from just outside
};

Bytecode::Bytecode(jit::Graph& graph) { const Builder built(*this, graph); }

bool Bytecode::writes() const {
  return std::ranges::any_of(instructions_,
                             [](const Instruction& each) { return !each.meaning.written.empty(); });
}

std::vector<int> Bytecode::live_at(int pc) const {
  std::vector<int> live;
  for (const Lifetime& lifetime : lifetimes_) {
    if (lifetime.first <= pc && pc <= lifetime.last) {
      live.push_back(lifetime.slot);
    }
  }
  return live;
}

std::vector<std::string> Bytecode::names_at(int pc) const {
  std::vector<std::string> names(slots_);
  for (const Lifetime& lifetime : lifetimes_) {
    if (lifetime.first <= pc && pc <= lifetime.last) {
      names[lifetime.slot] = lifetime.name;
    }
  }
  return names;
}

Stack Bytecode::arguments(int pc, const Frame& frame) const {
  Stack values;
  values.reserve(instructions_[pc].inputs.size());
  for (const int input : instructions_[pc].inputs) {
    values.push_back(read(input, frame));
  }
  return values;
}

int Bytecode::step(int pc, Frame& frame) const {
  const Instruction& instruction = instructions_[pc];
  Stack values = arguments(pc, frame);
  int next = instruction.target;
  switch (instruction.role) {
    case Role::Jump:
      break;
    case Role::Branch:
      return arrive(values[0].toBool() ? pc + 1 : next, frame);
    case Role::EnterLoop:
      values[0] = 0;
      next = pc + 1;
      break;
    case Role::TestLoop:
      if (values[2].toBool() && values[0].toInt() < values[1].toInt()) {
        return arrive(pc + 1, frame);
      }
      values.erase(values.begin(), values.begin() + 3);
      break;
    case Role::RepeatLoop:
      values[0] = values[0].toInt() + 1;
      break;
    default:
      instruction.interpret(values);
      next = pc + 1;
  }
  for (size_t at = 0; at < values.size(); ++at) {
    frame[instruction.outputs[at]] = std::move(values[at]);
  }
  return arrive(next, frame);
}

int Bytecode::finish(int pc, Stack results, Frame& frame) const {
  for (size_t at = 0; at < results.size(); ++at) {
    frame[instructions_[pc].outputs[at]] = std::move(results[at]);
  }
  return arrive(pc + 1, frame);
}

int Bytecode::arrive(int pc, Frame& frame) const {
  if (pc < size()) {
    for (const int slot : instructions_[pc].dying) {
      frame[slot] = IValue();
    }
  }
  return pc;
}

}  // namespace jitfuse::script
