#include "script/region.h"

#include "aten/table.h"
#include "script/autograd_node.h"
#include "script/backend.h"
#include "script/generator.h"
#include "script/journal.h"
#include "script/random_operators.h"
#include "script/refusal.h"
#include "script/tracer.h"
#include "script/verifier.h"
#include "script/witness.h"
#include "support/counters.h"
#include "support/debug_stream.h"
#include "support/error.h"
#include "support/exit_gate.h"
#include "support/hash.h"
#include "support/scratch.h"
#include "support/warnings.h"

namespace jitfuse::script {

class Region;

/// The plans that a call has run, with what they read of it. The interpreter has done the rest.
struct Route {
  struct Leg {
    Plan* plan;
    Registers registers;
  };

  std::shared_ptr<Region> region;
  std::vector<Leg> legs;
};

class Region : public std::enable_shared_from_this<Region> {
 public:
  Region(std::shared_ptr<torch::jit::Graph> graph, size_t inputs)
      : graph_(std::move(graph)),
        inputs_(static_cast<int>(inputs)),
        interpreter_([this] { return graph_; }),
        code_(*graph_),
        stages_(code_.size()),
        fingerprint_(inputs) {
    for (int pc = 0; pc < code_.size(); ++pc) {
      const aten::Entry* entry = code_[pc].meaning.entry;
      fingerprint_ = mix(fingerprint_, hash_of(code_[pc].name));
      may_draw_ = may_draw_ || (entry != nullptr && entry->draws);
    }
  }

  void run(Stack& stack) {
    if (debugging().verifies && state() != State::Off && !Witness::current() &&
        !is_refused(stack)) {
      verify({graph_, code_, inputs_, [this](Stack& values) { run(values); }}, stack);
      return;
    }
    const std::shared_ptr<Journal> journal = Journal::current();
    if (journal && journal->is_reader()) {
      const std::shared_ptr<Route> route = journal->read(fingerprint_);
      (route ? *route->region : *this).repeat(route ? route->legs : std::span<Route::Leg>(), stack);
      return;
    }
    std::shared_ptr<Route> route;
    if (journal) {
      journal->write(fingerprint_, route = std::make_shared<Route>(Route{shared_from_this()}));
    }
    walk({.mode = is_refused(stack) ? std::nullopt : mode_to_fuse_in(), .written = route.get()},
         stack);
  }

 private:
  /// The plans that begin at one instruction.
  struct Stage {
    AppendList<Plan> plans;
    Experience experience;
    std::string closure;            ///< why planning has failed here, and is not tried again
    std::unique_ptr<Region> alone;  ///< the instruction by itself, if it draws
  };

  /// How one call is to run.
  struct Course {
    std::optional<Mode> mode;  ///< nothing if it is interpreted
    Route* written = nullptr;
    std::optional<std::span<Route::Leg>> followed;  ///< what is left of its forward's route
  };

  bool is_refused(const Stack& stack) const {
    const auto covers = [&](const Refusal& each) {
      return each.covers(std::span(stack).last(inputs_), state() == State::Emulating);
    };
    return refusals_.find(covers) != nullptr && !keeps_reasons() && !Witness::current();
  }

  std::optional<Mode> mode_to_fuse_in() const {
    if (const auto& witness = Witness::current()) {
      witness->enters(code_);
    }
    const State now = state();
    const char* obstacle = now == State::Off  ? "jitfuse is off"
                           : has_lost_locks() ? "the process was forked while jitfuse was compiling"
                           : Mode::sees_each_operator()
                               ? "a dispatch mode, a transform or the tracer is active"
                               : nullptr;
    if (obstacle != nullptr) {
      tell("", 0, obstacle);
      return std::nullopt;
    }
    return Mode::current(now == State::Emulating);
  }

  void repeat(std::span<Route::Leg> legs, Stack& stack) {
    if (const auto& witness = Witness::current()) {
      witness->enters(code_);
    }
    walk(
        {.mode = legs.empty() ? std::nullopt : std::optional(legs[0].plan->mode), .followed = legs},
        stack);
  }

  void walk(Course course, Stack& stack) {
    // Only instruction by instruction can the interpreter say, and follow, who draws.
    const bool steps = may_draw_ && have_kernels_drawn();
    if (!course.mode && !steps) {
      interpret(stack);
      return;
    }
    Scratch<IValue> scratch;
    Frame& frame = *scratch;
    load(stack, frame);
    int pc = course.mode ? run_plans(course, frame) : 0;
    if (pc == 0 && !steps) {
      std::move(frame.begin(), frame.begin() + inputs_, std::back_inserter(stack));
      frame.clear();
      interpret(stack);
      return;
    }
    if (pc < code_.size()) {
      count(Counter::fallbacks);
      while (pc < code_.size()) {
        pc = step(pc, std::nullopt, frame);
      }
    }
    unload(frame, stack);
  }

  void load(Stack& stack, Frame& frame) const {
    std::move(stack.end() - inputs_, stack.end(), std::back_inserter(frame));
    torch::jit::drop(stack, inputs_);
    frame.resize(code_.slots());
  }

  void unload(const Frame& frame, Stack& stack) const {
    for (const int result : code_.results()) {
      stack.push_back(code_.read(result, frame));
    }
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

  /// Runs one instruction outside any plan; with a `mode`, as a cut. Random numbers come from a
  /// kernel where they have in a recomputation's forward, and where only gradients cause the cut.
  int step(int pc, const std::optional<Mode>& mode, Frame& frame) {
    const Instruction& instruction = code_[pc];
    const aten::Entry* entry = instruction.meaning.entry;
    if (entry == nullptr || !entry->draws) {
      return code_.step(pc, frame);
    }
    Stack values = code_.arguments(pc, frame);
    const std::optional<c10::Device> device = generator_of(instruction, values);
    if (!device) {
      return code_.step(pc, frame);
    }
    const bool recomputes = is_recomputing();
    if ((recomputes ? did_kernels_draw(*device, 1)
                    : mode && !instruction.meaning.written.empty()) &&
        draw_alone(pc, Mode::current(recomputes ? device->is_cpu() : mode->emulating), values)) {
      return code_.finish(pc, std::move(values), frame);
    }
    if (!recomputes) {
      forget_next_draw(*device);
    }
    return code_.step(pc, frame);
  }

  /// Turns `values` from the arguments into the results, unless no kernel would draw for them. An
  /// operator that writes gets a copy, whose history is its own.
  bool draw_alone(int pc, const Mode& mode, Stack& values) {
    const Instruction& instruction = code_[pc];
    Region* alone = nullptr;
    {
      const Compiling marked;
      const std::lock_guard lock(planning_);
      std::unique_ptr<Region>& kept = stages_[pc].alone;
      kept = kept ? std::move(kept) : std::make_unique<Region>(instruction.graph(), values.size());
      alone = kept.get();
    }
    Stack copies = values;
    for (const size_t at : instruction.meaning.written) {
      copies[at] = copies[at].toTensor().clone();
    }
    Frame frame;
    Registers registers;
    alone->load(copies, frame);
    Plan* plan = alone->attempt(0, [&]() -> Plan* {
      Plan* found = alone->find_plan(0, mode, frame, registers);
      if (found == nullptr || !found->draw || found->exit != 1) {
        return nullptr;
      }
      found->run(frame, registers);
      return found;
    });
    if (plan == nullptr) {
      return false;
    }
    alone->conclude(*plan, frame, registers);
    alone->unload(frame, copies);
    for (size_t at = 0; at < instruction.meaning.written.size(); ++at) {
      copies[at] = values[instruction.meaning.written[at]].toTensor().copy_(copies[at].toTensor());
    }
    values = std::move(copies);
    return true;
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
  int run_plans(Course& course, Frame& frame) {
    Scratch<int64_t> scratch;
    Registers& registers = *scratch;
    int pc = 0;
    while (pc < code_.size()) {
      const Plan* plan = course.followed ? follow(course, frame, registers) : nullptr;
      if (!course.followed) {
        plan = run_plan(pc, course, frame, registers);
      }
      frame.resize(code_.slots());
      if (plan == nullptr) {
        break;
      }
      pc = plan->exit;
      if (plan->end == Plan::End::Cut) {
        count(Counter::cuts);
        tell(code_[pc].name, pc, plan->reason);
        pc = step(pc, course.mode, frame);
      }
    }
    return pc;
  }

  static void conclude(const Plan& plan, Frame& frame, const Registers& registers) {
    if (!plan.lineage.nodes.empty()) {
      record_lineage(plan.lineage, frame, registers);
    }
    plan.hand_over(frame);
  }

  /// Runs the next plan of the route, if it has one. A call that is not the same again leaves it.
  static const Plan* follow(Course& course, Frame& frame, Registers& registers) {
    if (course.followed->empty()) {
      return nullptr;
    }
    const auto& [plan, model] = course.followed->front();
    course.followed = course.followed->subspan(1);
    Plan::Copies copies;
    std::optional<Witnessed> unreplayed;  // a graph is recorded for the plan's own settings
    if (!plan->accepts(plan->mode, frame, registers)) {
      if (!plan->imitate(model, frame, registers, copies)) {
        course.followed.reset();
        return nullptr;
      }
      unreplayed.emplace(Witness::current() ? Witness::current() : std::make_shared<Witness>());
    }
    plan->run(frame, registers);
    conclude(*plan, frame, registers);
    for (const auto& [original, copy, version] : copies) {
      if (copy._version() != version) {
        original.copy_(copy);
      }
    }
    return plan;
  }

  /// The plan that ran, or null if the interpreter has to take over.
  const Plan* run_plan(int pc, const Course& course, Frame& frame, Registers& registers) {
    Plan* found = nullptr;
    Plan* plan = attempt(
        pc,
        [&]() -> Plan* {
          found = find_plan(pc, *course.mode, frame, registers);
          if (found == nullptr) {
            return nullptr;
          }
          if (const char* obstacle = obstacle_to(*found)) {
            tell("", pc, obstacle);
            return nullptr;
          }
          found->run(frame, registers);
          return found;
        },
        &found);
    if (plan != nullptr) {
      if (course.written != nullptr) {
        course.written->legs.push_back({plan, registers});
      }
      conclude(*plan, frame, registers);
    }
    return plan;
  }

  static const char* obstacle_to(const Plan& plan) {
    if (plan.end == Plan::End::Interpret) {
      return plan.reason.c_str();
    }
    if (plan.draw && is_recomputing() && !did_kernels_draw(plan.device, plan.draw->count)) {
      return "it is a recomputation, and ATen has drawn its forward's random numbers";
    }
    return plan.failed ? "its kernels have failed before" : nullptr;
  }

  /// What `work` gives, or null after a failure of ours. That is charged to the plan that it has
  /// `found`, or else to planning at `pc`.
  template <class Work>
  Plan* attempt(int pc, const Work& work, Plan* const* found = nullptr) {
    try {
      return work();
    } catch (const c10::OutOfMemoryError&) {
      throw;
    } catch (const Obstacle& obstacle) {
      report_failure(obstacle);
      tell("", pc, obstacle.what());
    } catch (const Unrecoverable&) {
      throw;
    } catch (const std::exception& failure) {
      report_failure(failure);
      tell("", pc, failure.what());
      const std::lock_guard lock(planning_);
      if (found != nullptr && *found != nullptr) {
        (*found)->failed = true;
      } else {
        stages_[pc].closure = failure.what();
      }
    }
    return nullptr;
  }

  Plan* find_plan(int pc, const Mode& mode, Frame& frame, Registers& registers) {
    Stage& stage = stages_[pc];
    const auto accepts = [&](const Plan& plan) { return plan.accepts(mode, frame, registers); };
    if (Plan* plan = stage.plans.find(accepts)) {
      return plan;
    }
    const Compiling marked;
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
  Interpreted interpreter_;
  Bytecode code_;
  std::vector<Stage> stages_;
  uint64_t fingerprint_;  ///< the same for a copy that was captured after a reset
  bool may_draw_ = false;
  bool is_one_call_ = is_one_call();
  AppendList<Refusal> refusals_;
  std::mutex planning_;
};

std::function<void(Stack&)> make_region(const std::shared_ptr<torch::jit::Graph>& graph,
                                        size_t inputs) {
  try {
    return [region = std::make_shared<Region>(graph, inputs)](Stack& stack) { region->run(stack); };
  } catch (const std::exception& failure) {
    report_failure(failure);
    return [interpreter = Interpreted([graph] { return graph; })](Stack& stack) {
      count(Counter::fallbacks);
      interpreter(stack);
    };
  }
}

}  // namespace jitfuse::script
