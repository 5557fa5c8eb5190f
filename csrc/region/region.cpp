#include "region/region.h"

#include "aten/table.h"
#include "backward/autograd_node.h"
#include "bytecode/builder.h"
#include "eager/generator.h"
#include "plan/observer.h"
#include "region/journal.h"
#include "region/refusal.h"
#include "support/counters.h"
#include "support/error.h"
#include "support/fork_and_exit.h"
#include "support/hash.h"
#include "support/scratch.h"
#include "support/warnings.h"
#include "trace/random_operators.h"
#include "trace/tracer.h"

namespace jitfuse {

class Region;

/// The plans that a call has run, with what they read of it.
struct Route {
  struct Leg {
    Plan* plan;  ///< null where the interpreter has taken over
    Registers registers;
  };

  std::shared_ptr<Region> region;
  std::vector<Leg> legs;
};

class Region : public std::enable_shared_from_this<Region> {
 public:
  Region(Bytecode code, RegionSettings settings, Reproducer reproduce)
      : code_(std::move(code)), settings_(std::move(settings)), reproduce_(std::move(reproduce)) {
    constexpr int kMostInstructions = 200000;  // tracing more would take minutes
    if (code_.size() > kMostInstructions) {
      stages_[0].closure = str("a region has more than ", kMostInstructions, " operators");
      report_failure(Failure::limit(stages_[0].closure), settings_.current());
    }
    for (int pc = 0; pc < code_.size(); ++pc) {
      fingerprint_ = mix(fingerprint_, hash_of(code_[pc].name));
    }
  }

  void run(Stack& stack, State state) {
    const Settings& settings = settings_.current();
    if (settings.verify && state != State::Off && !Observer::current() &&
        !is_refused(stack, state)) {
      verify({code_, settings, reproduce_, [&](Stack& values) { run(values, state); }}, stack);
      return;
    }
    const std::shared_ptr<Journal> journal = Journal::current();
    if (journal && journal->is_reader()) {
      const std::shared_ptr<Route> route = journal->read(fingerprint_);
      (route ? *route->region : *this)
          .repeat(route ? route->legs : std::span<Route::Leg>(), settings, stack);
      return;
    }
    std::shared_ptr<Route> route;
    if (journal) {
      journal->write(fingerprint_, route = std::make_shared<Route>(Route{shared_from_this()}));
    }
    const bool refused = is_refused(stack, state);
    walk({settings, may_fuse(state), state == State::Emulating, refused, route.get()}, stack);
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
    const Settings& settings;
    bool fuses;
    bool emulating;
    bool is_refused = false;  ///< the first plan is known to fall back
    Route* written = nullptr;
    std::optional<std::span<Route::Leg>> followed;  ///< what is left of its forward's route
  };

  bool is_refused(const Stack& stack, State state) const {
    const auto covers = [&](const Refusal& each) {
      return each.covers(std::span(stack).last(code_.inputs()), state == State::Emulating);
    };
    return refusals_.find(covers) != nullptr && !keeps_reasons() && !Observer::current();
  }

  void tell_entry() const {
    if (const auto& observer = Observer::current()) {
      observer->enters(code_);
    }
  }

  bool may_fuse(State now) const {
    tell_entry();
    const char* obstacle = now == State::Off  ? "jitfuse is off"
                           : has_lost_locks() ? "the process was forked while jitfuse was compiling"
                           : Mode::sees_each_operator()
                               ? "a dispatch mode, a transform or the tracer is active"
                               : nullptr;
    if (obstacle != nullptr) {
      tell("", 0, obstacle);
    }
    return obstacle == nullptr;
  }

  void repeat(std::span<Route::Leg> legs, const Settings& settings, Stack& stack) {
    tell_entry();
    const auto first = std::ranges::find_if(legs, &Route::Leg::plan);
    const bool fuses = first != legs.end();
    walk({settings, fuses, fuses && first->plan->mode.emulating, false, nullptr, legs}, stack);
  }

  void walk(Course course, Stack& stack) {
    Scratch<IValue> scratch;
    Frame& frame = *scratch;
    code_.load(stack, frame);
    int pc = 0;
    try {
      while (pc < code_.size()) {
        if (course.fuses && !leads_to_kernels_[pc]) {
          tell_of_lone(pc);
          pc = step(pc, course, frame, course.fuses);
        } else if (!course.fuses || !advance(pc, course, frame)) {
          fall_back(pc, course, frame);
        }
      }
    } catch (const std::exception&) {
      code_.unwind(pc, frame);
      throw;
    }
    code_.unload(frame, stack);
  }

  /// Interprets up to an operator without a lowering, which may give tensors of another kind.
  void fall_back(int& pc, const Course& course, Frame& frame) {
    count(Counter::fallbacks);
    frame[code_.reading().subject] = IValue();
    for (bool goes_on = true; goes_on && pc < code_.size();) {
      goes_on = !course.fuses || !code_[pc].is_unlowered();
      pc = have_kernels_drawn() ? step(pc, course, frame, false) : code_.step(pc, frame);
    }
  }

  /// Of an instruction that has no kernel before it or after it.
  void tell_of_lone(int pc) const {
    const Instruction& instruction = code_[pc];
    if (Observer::current() && instruction.is_view()) {
      tell(instruction.name, pc, kOnlyAView);
    } else if (instruction.role != Role::Lowered && instruction.obstacle != nullptr) {
      tell(instruction.name, pc, instruction.obstacle);
    }
  }

  /// Runs one instruction outside any plan. Random numbers come from a
  /// kernel where they have in a recomputation's forward, and where only gradients cause the cut.
  int step(int pc, const Course& course, Frame& frame, bool is_cut) {
    const Instruction& instruction = code_[pc];
    const aten::Entry* entry = instruction.meaning.entry;
    if (instruction.role != Role::Lowered || !entry->draws) {
      return code_.step(pc, frame);
    }
    Stack values = code_.arguments(pc, frame);
    const std::optional<c10::Device> device = generator_of(instruction, values);
    if (!device) {
      return code_.step(pc, frame);
    }
    const bool recomputes = is_recomputing();
    if ((recomputes ? did_kernels_draw(*device, 1)
                    : is_cut && !instruction.meaning.written.empty()) &&
        draw_alone(pc,
                   Mode::current(recomputes ? device->is_cpu() : course.emulating, course.settings),
                   values)) {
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
      if (!kept) {
        BytecodeBuilder builder;
        const auto inputs = c10::fmap(values, [&](auto& /*each*/) { return builder.input(""); });
        const std::vector types(instruction.outputs.size(), instruction.type);
        builder.locate(instruction);
        kept = std::make_unique<Region>(builder.finish(builder.call(instruction, inputs, types)),
                                        settings_, nullptr);
      }
      alone = kept.get();
    }
    Stack copies = values;
    for (const size_t at : instruction.meaning.written) {
      copies[at] = copies[at].toTensor().clone();
    }
    Frame frame;
    Registers registers;
    alone->code_.load(copies, frame);
    Plan* plan = alone->attempt(0, [&]() -> Plan* {
      Plan* found = alone->find_plan(0, mode, frame, registers);
      if (found == nullptr || !found->draw || found->exit != 1) {
        return nullptr;
      }
      found->run(frame, registers, settings_.current());
      return found;
    });
    if (plan == nullptr) {
      return false;
    }
    alone->conclude(*plan, frame, registers);
    alone->code_.unload(frame, copies);
    for (size_t at = 0; at < instruction.meaning.written.size(); ++at) {
      copies[at] = values[instruction.meaning.written[at]].toTensor().copy_(copies[at].toTensor());
    }
    values = std::move(copies);
    return true;
  }

  /// `name` is empty if the interpreter takes over, at the first operator from `pc` on.
  void tell(const std::string& name, int pc, std::string_view reason) const {
    while (name.empty() && pc + 1 < code_.size() && code_[pc].role != Role::Lowered) {
      ++pc;
    }
    tell_left_out(name, code_[pc].line, reason);
  }

  /// Runs a plan and what ends it, unless there is none.
  bool advance(int& pc, Course& course, Frame& frame) {
    tell_entry();  // again, as an opaque call may have run other regions
    Scratch<int64_t> scratch;
    Registers& registers = *scratch;
    Plan* plan = course.followed ? follow(course, frame, registers) : nullptr;
    if (!course.followed && !std::exchange(course.is_refused, false)) {
      plan = run_plan(pc, course, frame, registers);
    }
    if (course.written != nullptr) {
      course.written->legs.push_back({plan, registers});
    }
    frame.resize(code_.slots());
    if (plan == nullptr) {
      return false;
    }
    pc = plan->exit;
    if (plan->end != Plan::End::Continue && !plan->reason.empty()) {
      tell(code_[pc].name, pc, plan->reason);
    }
    if (plan->end == Plan::End::Cut) {
      count(Counter::cuts, plan->reason.empty() ? 0 : 1);
      pc = step(pc, course, frame, /*is_cut=*/true);
    }
    return true;
  }

  static void conclude(const Plan& plan, Frame& frame, const Registers& registers) {
    if (!plan.autograd_nodes.nodes.empty()) {
      add_autograd_nodes(plan.autograd_nodes, frame, registers);
    }
    plan.hand_over(frame);
  }

  /// Runs the next plan of the route, if it has one. A call that is not the same again leaves it.
  static Plan* follow(Course& course, Frame& frame, Registers& registers) {
    if (course.followed->empty()) {
      return nullptr;
    }
    const auto& [plan, model] = course.followed->front();
    course.followed = course.followed->subspan(1);
    if (plan == nullptr) {
      return nullptr;
    }
    Plan::Copies copies;
    std::optional<ObserverGuard> unreplayed;  // a graph is recorded for the plan's own settings
    if (!plan->accepts(plan->mode, frame, registers)) {
      if (!plan->imitate(model, frame, registers, copies)) {
        course.followed.reset();
        return nullptr;
      }
      unreplayed.emplace(Observer::current() ? Observer::current() : std::make_shared<Observer>());
    }
    plan->run(frame, registers, course.settings);
    conclude(*plan, frame, registers);
    for (const auto& [original, copy, version] : copies) {
      if (copy._version() != version) {
        original.copy_(copy);
      }
    }
    return plan;
  }

  /// The plan that ran, or null if the interpreter has to take over.
  Plan* run_plan(int pc, const Course& course, Frame& frame, Registers& registers) {
    Plan* found = nullptr;
    const auto find_and_run = [&]() -> Plan* {
      found = find_plan(pc, Mode::current(course.emulating, course.settings), frame, registers);
      if (found == nullptr) {
        return nullptr;
      }
      const char* obstacle = obstacle_to(*found);
      if (obstacle == nullptr && found->run(frame, registers, course.settings)) {
        return found;
      }
      tell("", pc, obstacle != nullptr ? obstacle : kStillCompiling);
      return nullptr;
    };
    Plan* plan = attempt(
        pc,
        [&] {
          for (;;) {  // each plan guesses wrong once
            try {
              return find_and_run();
            } catch (const WrongGuess&) {
              retire(*std::exchange(found, nullptr),
                     "has guessed wrong about an operator without a lowering",
                     [&] { stages_[pc].experience.cuts_foreign = true; });
            } catch (const WrongAssumption&) {
              retire(*std::exchange(found, nullptr),
                     "has assumed a mask without gaps, or a size that has changed",
                     [&] { stages_[pc].experience.reads_counts = true; });
            } catch (const ChangedCoefficients&) {
              retire(*std::exchange(found, nullptr), "has built in coefficients that have changed",
                     [&] { ++stages_[pc].experience.coefficient_changes; });
            }
          }
        },
        &found);
    if (plan != nullptr) {
      conclude(*plan, frame, registers);
    }
    return plan;
  }

  void retire(Plan& plan, const char* reason, const std::function<void()>& learn) {
    const Compiling marked;
    const std::lock_guard lock(planning_);
    if (plan.retirement.exchange(reason) == nullptr) {
      learn();
    }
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
    const auto charge = [&](const Failure& failure) {
      report_failure(failure, settings_.current());
      tell("", pc, failure.what());
      if (failure.is_permanent() && found != nullptr && *found != nullptr) {
        (*found)->failed = true;
      } else if (failure.is_permanent()) {
        const std::lock_guard lock(planning_);
        stages_[pc].closure = failure.what();
      }
    };
    try {
      return work();
    } catch (const c10::OutOfMemoryError&) {
      throw;
    } catch (const Unrecoverable&) {
      throw;
    } catch (const Failure& failure) {
      charge(failure);
    } catch (const std::exception& error) {
      charge(Failure(error.what()));
    }
    return nullptr;
  }

  Plan* find_plan(int pc, const Mode& mode, Frame& frame, Registers& registers) {
    Stage& stage = stages_[pc];
    const auto accepts = [&](const Plan& plan) {
      return plan.retirement == nullptr && plan.accepts(mode, frame, registers);
    };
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
      throw Failure::limit(str("a region has met more than ", kMostPlans, " kinds of arguments"));
    }
    std::unique_ptr<Plan> plan = trace(code_, pc, frame, mode, settings_, stage.experience);
    if (!plan) {
      return nullptr;
    }
    announce(
        *plan,
        [&] {
          return stage.plans.map([&](const Plan& each) {
            const char* reason = each.retirement;
            return reason != nullptr ? reason : each.objection(mode, frame, registers);
          });
        },
        settings_.current());
    ensure(accepts(*plan), "a plan does not accept the call that it was made for");
    count(Counter::plans);
    if (auto refusal = pc == 0 ? Refusal::of(*plan, code_.inputs()) : nullptr) {
      refusals_.append(std::move(refusal));
    }
    return &stage.plans.append(std::move(plan));
  }

  Bytecode code_;
  std::vector<bool> leads_to_kernels_ = code_.leads_to_kernels();
  RegionSettings settings_;
  Reproducer reproduce_;
  std::vector<Stage> stages_ = std::vector<Stage>(code_.size());
  uint64_t fingerprint_ = code_.inputs();  ///< the same for a copy that was captured after a reset
  AppendList<Refusal> refusals_;
  std::mutex planning_;
};

void prepare_process() {
  hold_up_exit();
  direct_warnings([](const std::string& message) { TORCH_WARN(message); });
}

std::function<void(Stack&, State)> make_region(Bytecode code, RegionSettings settings,
                                               Reproducer reproduce) {
  return std::bind_front(
      &Region::run,
      std::make_shared<Region>(std::move(code), std::move(settings), std::move(reproduce)));
}

}  // namespace jitfuse
