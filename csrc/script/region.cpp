#include "script/region.h"

#include "script/autograd_node.h"
#include "script/backend.h"
#include "script/refusal.h"
#include "script/tracer.h"
#include "script/verifier.h"
#include "script/witness.h"
#include "support/counters.h"
#include "support/debug_stream.h"
#include "support/error.h"
#include "support/exit_gate.h"
#include "support/scratch.h"
#include "support/settings.h"

namespace jitfuse::script {
namespace {

/// Plans are tried one by one, so past this many, searching costs more than fusing gains.
constexpr size_t kMostPlans = 256;

/// The plans that begin at one instruction.
struct Stage {
  AppendList<Plan> plans;
  Experience experience;
  std::string closure;  ///< why planning has failed here, and is not tried again
};

class Region {
 public:
  Region(std::shared_ptr<torch::jit::Graph> graph, size_t inputs, bool beside_writes)
      : graph_(std::move(graph)),
        inputs_(static_cast<int>(inputs)),
        beside_writes_(beside_writes),
        interpreter_([this] { return graph_; }),
        code_(*graph_),
        stages_(code_.size()) {}

  void run(Stack& stack) {
    if (is_refused(stack)) {
      interpret(stack);
      return;
    }
    if (debugging().verifies && state() != State::Off && !Witness::current()) {
      verify({graph_, code_, inputs_, [this](Stack& values) { run(values); }}, stack);
      return;
    }
    if (const auto& witness = Witness::current()) {
      witness->enters(code_);
    }
    const State now = state();
    const auto mode = now != State::Off ? Mode::current(now == State::Emulating,
                                                        beside_writes_ || saves_as_eager())
                                        : std::nullopt;
    if (!mode) {
      tell("", 0,
           now == State::Off ? "jitfuse is off"
                             : "a dispatch mode, a transform or the tracer is active");
      interpret(stack);
      return;
    }
    Scratch<IValue> scratch;
    Frame& frame = *scratch;
    std::move(stack.end() - inputs_, stack.end(), std::back_inserter(frame));
    torch::jit::drop(stack, inputs_);
    frame.resize(code_.slots());

    int pc = run_plans(*mode, frame);
    if (pc == 0) {
      std::move(frame.begin(), frame.begin() + inputs_, std::back_inserter(stack));
      frame.clear();
      interpret(stack);
      return;
    }
    if (pc < code_.size()) {
      count(Counter::fallbacks);
      while (pc < code_.size()) {
        pc = code_.step(pc, frame);
      }
    }
    for (const int result : code_.results()) {
      stack.push_back(code_.read(result, frame));
    }
  }

 private:
  bool is_refused(const Stack& stack) const {
    const auto covers = [&](const Refusal& each) {
      return each.covers(std::span(stack).last(inputs_), state() == State::Emulating);
    };
    return refusals_.find(covers) != nullptr && !keeps_reasons() && !Witness::current();
  }

  /// Whether it is one operator, which takes the region's inputs in order and then constants.
  bool is_one_call() const {
    if (code_.size() != 1 || code_[0].outputs != code_.results()) {
      return false;
    }
    int at = 0;
    return std::ranges::all_of(code_[0].inputs,
                               [&](int input) { return at < inputs_ ? input == at++ : input < 0; });
  }

  void interpret(Stack& stack) const {
    count(Counter::fallbacks);
    if (!is_one_call_) {
      interpreter_(stack);
      return;
    }
    // It needs no interpreter of its own, since the region's node has its line.
    for (const int constant : std::span(code_[0].inputs).subspan(inputs_)) {
      stack.push_back(code_.read(constant, {}));
    }
    code_[0].run(stack);
  }

  /// `name` is empty if the interpreter takes over, at `pc` or at the next operator that has a
  /// line.
  void tell(const std::string& name, int pc, std::string_view reason) const {
    while (name.empty() && pc + 1 < code_.size() && code_[pc].role != Role::Lowered) {
      ++pc;
    }
    tell_left_out(name, code_[pc].line, reason);
  }

  /// Goes as far as there are plans, and says which instruction is next.
  int run_plans(const Mode& mode, Frame& frame) {
    Scratch<int64_t> scratch;
    Registers& registers = *scratch;
    int pc = 0;
    while (pc < code_.size()) {
      const Plan* plan = run_plan(pc, mode, frame, registers);
      if (plan != nullptr) {
        if (!plan->lineage.nodes.empty()) {
          record_lineage(plan->lineage, frame, registers);
        }
        plan->hand_over(frame);
      }
      frame.resize(code_.slots());
      if (plan == nullptr) {
        break;
      }
      pc = plan->exit;
      if (plan->end == Plan::End::Cut) {
        count(Counter::cuts);
        tell(code_[pc].name, pc, plan->reason);
        pc = code_.step(pc, frame);
      }
    }
    return pc;
  }

  /// The plan that ran, or null if the interpreter has to take over.
  const Plan* run_plan(int pc, const Mode& mode, Frame& frame, Registers& registers) {
    Plan* plan = nullptr;
    try {
      plan = find_plan(pc, mode, frame, registers);
      if (plan == nullptr) {
        return nullptr;
      }
      if (plan->end == Plan::End::Interpret || plan->failed) {
        tell("", pc, plan->failed ? "its kernels have failed before" : plan->reason);
        return nullptr;
      }
      plan->run(frame, registers);
      return plan;
    } catch (const c10::OutOfMemoryError&) {
      throw;
    } catch (const Obstacle& obstacle) {
      report_failure(obstacle);
      tell("", pc, obstacle.what());
      return nullptr;
    } catch (const Unrecoverable&) {
      throw;
    } catch (const std::exception& failure) {
      report_failure(failure);
      tell("", pc, failure.what());
      const std::lock_guard lock(planning_);
      if (plan != nullptr) {
        plan->failed = true;
      } else {
        stages_[pc].closure = failure.what();
      }
      return nullptr;
    }
  }

  Plan* find_plan(int pc, const Mode& mode, Frame& frame, Registers& registers) {
    Stage& stage = stages_[pc];
    const auto accepts = [&](const Plan& plan) { return plan.accepts(mode, frame, registers); };
    if (Plan* plan = stage.plans.find(accepts)) {
      return plan;
    }
    const std::lock_guard lock(planning_);
    if (!stage.closure.empty()) {
      tell("", pc, stage.closure);
      return nullptr;
    }
    if (Plan* raced = stage.plans.find(accepts)) {
      return raced;
    }
    if (stage.plans.size() == kMostPlans) {
      throw Limit(str("a region has met more than ", kMostPlans, " kinds of arguments"));
    }
    const BeforeExit alive;
    std::unique_ptr<Plan> plan = trace(code_, pc, frame, mode, stage.experience);
    if (!plan) {
      return nullptr;
    }
    announce(*plan, [&] {
      return stage.plans.map(
          [&](const Plan& each) { return each.objection(mode, frame, registers); });
    });
    ensure(accepts(*plan), "a plan does not accept the call that it was made for");
    count(Counter::plans);
    if (auto refusal = pc == 0 ? Refusal::of(*plan, inputs_) : nullptr) {
      refusals_.append(std::move(refusal));
    }
    return &stage.plans.append(std::move(plan));
  }

  std::shared_ptr<torch::jit::Graph> graph_;
  int inputs_;
  bool beside_writes_;
  Interpreted interpreter_;
  Bytecode code_;
  std::vector<Stage> stages_;
  bool is_one_call_ = is_one_call();
  AppendList<Refusal> refusals_;
  std::mutex planning_;
};

}  // namespace

std::function<void(Stack&)> make_region(const std::shared_ptr<torch::jit::Graph>& graph,
                                        size_t inputs, bool beside_writes) {
  try {
    return [region = std::make_shared<Region>(graph, inputs, beside_writes)](Stack& stack) {
      region->run(stack);
    };
  } catch (const std::exception& failure) {
    report_failure(failure);
    return [interpreter = Interpreted([graph] { return graph; })](Stack& stack) {
      count(Counter::fallbacks);
      interpreter(stack);
    };
  }
}

void warn_once(const std::string& message) {
  static std::mutex mutex;
  static auto& said = *new std::set<std::string>();  // threads may outlive static destructors
  const std::lock_guard lock(mutex);
  if (said.insert(message).second) {
    if (debugging().printed.any() || !debugging().file.empty()) {
      say("fallback", message);
    }
    TORCH_WARN("jitfuse falls back to the interpreter: ", message);
  }
}

void report_failure(const std::exception& failure) {
  if (dynamic_cast<const runtime::StillCompiling*>(&failure) != nullptr) {
    return;
  }
  if (dynamic_cast<const Limit*>(&failure) == nullptr && flag_setting("JITFUSE_STRICT")) {
    fail("jitfuse failed, and JITFUSE_STRICT is set: ", failure.what());
  }
  warn_once(failure.what());
}

}  // namespace jitfuse::script
