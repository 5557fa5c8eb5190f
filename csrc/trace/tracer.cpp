#include "trace/tracer.h"

#include <ATen/core/grad_mode.h>

#include "backward/autograd_node.h"
#include "plan/observer.h"
#include "support/debug_stream.h"
#include "trace/operator_tracer.h"

namespace jitfuse {
namespace {

/// How many instructions of loops one plan may unroll.
constexpr int64_t kUnrollBudget = 4096;
/// A loop that has had this many trip counts will have more, so it is no longer unrolled.
constexpr size_t kMostTripCounts = 3;

/// Objects can refer to each other, so this looks only so deep.
bool holds_gpu_tensor(const IValue& value, int depth = 8) {
  if (value.isTensor()) {
    return value.toTensor().defined() && value.toTensor().is_cuda();
  }
  const bool has_contents = value.isList() || value.isTuple() || value.isGenericDict();
  return depth > 0 && (has_contents || value.isObject()) &&
         std::ranges::any_of(has_contents ? contents_of(value) : value.toObjectRef().slots(),
                             [&](const IValue& each) { return holds_gpu_tensor(each, depth - 1); });
}

class Tracer {
 public:
  Tracer(const Bytecode& code, int start, const Frame& frame, const Mode& mode,
         const RegionSettings& settings, Experience& experience)
      : code_(code),
        start_(start),
        experience_(experience),
        real_(frame.begin(), frame.begin() + static_cast<int>(code.slots())),
        recorder_{settings, code.reading(), {frame, code.variables_at(start), mode, experience}},
        operators_(recorder_,
                   std::ranges::any_of(real_, [](auto& each) { return holds_gpu_tensor(each); })) {
    for (size_t slot = 0; slot < code.slots(); ++slot) {
      traced_.emplace_back(aten::Outside{static_cast<int>(slot)});
    }
  }

  /// Goes as far as one plan can, and says what has stopped it short of its end.
  std::optional<aten::Unsupported> advance() {
    const bool tracks = recorder_.plan.mode.grad;
    const at::AutoGradMode restored(tracks);
    try {
      // A plan that began without gradients has no variables.
      while (pc_ < code_.size() && (tracks || !grad_mode_) && !stops_at(pc_)) {
        unrolled_ += loops_.empty() ? 0 : 1;
        pc_ = code_[pc_].is_control() ? follow(pc_) : apply(pc_);
        grad_mode_ = at::GradMode::is_enabled();
      }
      return std::nullopt;
    } catch (const aten::Unsupported& stop) {
      return stop;
    }
  }

  const Locator& line() const { return code_[pc_].line; }

  /// As `Recorder::finish`.
  std::unique_ptr<Plan> finish(const std::optional<aten::Unsupported>& stop) {
    if (stop && stop->remedy == aten::Remedy::Interpret) {
      return finish(start_, Plan::End::Interpret, stop->what());
    }
    if (stop && stop->remedy == aten::Remedy::TraceAgain) {
      return nullptr;
    }
    if (stop && stop->count && (has_applied_ || real_[code_.reading().subject].isNone())) {
      count_ = stop->count;
      return finish(pc_, Plan::End::Read, stop->what());
    }
    const bool cuts = stop && (stop->remedy == aten::Remedy::Cut || !has_applied_);
    return finish(pc_, cuts ? Plan::End::Cut : Plan::End::Continue, stop ? stop->what() : "");
  }

 private:
  struct Loop {
    bool unrolls = false;
    bool counted = false;  ///< as opposed to a `while`
    int64_t turns = 0;     ///< that are left, of one that the plan has begun in
  };

  std::vector<Traced> read(const Instruction& instruction) {
    std::vector<Traced> values;
    for (const int input : instruction.inputs) {
      if (input < 0 && !constants_.contains(input)) {
        constants_.emplace(input, recorder_.inputs.constant(code_.read(input, real_)));
      }
      values.push_back(input < 0 ? constants_.at(input) : traced_[input]);
    }
    return values;
  }

  void write(const Instruction& instruction, std::span<const Traced> values) {
    for (size_t at = 0; at < values.size(); ++at) {
      traced_[instruction.outputs[at]] = values[at];
    }
  }

  Size integer(const Traced& value) { return std::get<Size>(recorder_.inputs.look(value)); }
  bool truth(const Traced& value) { return std::get<bool>(recorder_.inputs.look(value)); }

  int apply(int pc) {
    const Instruction& instruction = code_[pc];
    Stack values = code_.arguments(pc, real_);
    write(instruction, operators_.trace(instruction, read(instruction), values));
    has_applied_ = true;
    if (instruction.meaning.entry != nullptr || instruction.role == Role::Gradient) {
      applied_.push_back(&instruction);
    }
    return code_.finish(pc, std::move(values), real_);
  }

  /// Guards the way that the real values take.
  int follow(int pc) {
    const Instruction& instruction = code_[pc];
    std::vector<Traced> values = read(instruction);
    switch (instruction.role) {
      case Role::Branch:
        truth(values[0]);
        values.clear();
        break;
      case Role::EnterLoop:
        enter_loop(pc + 1, integer(values[0]));
        values[0] = Size(0);
        break;
      case Role::TestLoop:
        if (truth(values[2]) &&
            recorder_.plan.guards.less(integer(values[0]), integer(values[1]))) {
          values.clear();
        } else {
          leave_loop(pc, integer(values[0]));
          values.erase(values.begin(), values.begin() + 3);
        }
        break;
      case Role::RepeatLoop:
        values[0] = integer(values[0]) + 1;
        break;
      default:
        break;
    }
    write(instruction, values);
    return code_.step(pc, real_);
  }

  void enter_loop(int test, const Size& trip_count) {
    Guards& guards = recorder_.plan.guards;
    const int64_t count = guards.hint(trip_count);
    const std::set<int64_t>& seen = experience_.trip_counts[test];
    const bool steady = seen.size() < kMostTripCounts || seen.contains(count);
    Loop& loop = loops_[test] = {steady, count != INT64_MAX};
    if (loop.counted) {
      loop.unrolls = (steady || trip_count.constant()) &&
                     count <= (kUnrollBudget - unrolled_) / (code_[test].target - test);
      if (loop.unrolls) {
        experience_.trip_counts[test].insert(guards.pin(trip_count));
      }
    }
  }

  void leave_loop(int test, const Size& counter) {
    if (const Loop& loop = loops_[test]; loop.unrolls && !loop.counted) {
      experience_.trip_counts[test].insert(recorder_.plan.guards.hint(counter));
    }
    loops_.erase(test);
  }

  /// A loop that is not unrolled ends the plan, and the plan that begins at its test makes one
  /// iteration or a few. A plan that begins inside a loop passes its test once.
  bool stops_at(int pc) {
    if (code_[pc].role != Role::TestLoop) {
      return false;
    }
    const auto [found, first_visit] = loops_.try_emplace(pc);
    Loop& loop = found->second;
    if (first_visit) {
      loop.turns = pc == start_ ? turns_from(pc) : 1;
    }
    return loop.turns-- <= 0 && (!loop.unrolls || unrolled_ > kUnrollBudget);
  }

  /// A short body without a `break` is worth a launch only several times over.
  int64_t turns_from(int test) {
    constexpr int kLongestBody = 32;  // instructions; a longer body is worth its launch
    constexpr int64_t kTurns = 8;
    const int repeat = code_[test].target - 1;
    if (repeat - test > kLongestBody || code_[repeat].inputs[1] >= 0) {
      return 1;
    }
    for (int pc = test + 1; pc < repeat; ++pc) {
      if (code_[pc].role == Role::TestLoop) {
        return 1;
      }
    }
    const std::vector<Traced> values = read(code_[test]);
    return recorder_.plan.guards.less(integer(values[0]) + (kTurns - 1), integer(values[1]))
               ? kTurns
               : 1;
  }

  std::unique_ptr<Plan> finish(int exit, Plan::End end, const char* reason) {
    real_.clear();
    recorder_.inputs.stand_ins.undo_writes();
    const std::vector<int> live = code_.live_at(exit);
    std::vector<std::pair<int, Traced>> results;
    for (const int slot : end == Plan::End::Interpret ? std::vector<int>() : live) {
      results.emplace_back(slot, traced_[slot]);
    }
    const Bytecode::Reading reading = code_.reading();
    if (count_) {
      results.emplace_back(reading.subject, count_->subject);
      results.emplace_back(reading.question, Size(static_cast<int64_t>(count_->question)));
      recorder_.plan.counted = count_->total;
    }
    auto plan =
        recorder_.finish(results, operators_.tensors().device(), operators_.tensors().target());
    if (!plan) {
      return nullptr;
    }
    const std::set<int> kept(live.begin(), live.end());
    for (const int slot : code_.live_at(start_)) {
      if (!kept.contains(slot)) {
        plan->dropped.push_back(slot);
      }
    }
    if (!count_) {
      plan->dropped.push_back(reading.subject);
    }
    if (grad_mode_ != recorder_.plan.mode.grad) {
      plan->grad_mode = grad_mode_;
    }
    plan->operators = std::move(applied_);
    plan->exit = exit;
    plan->end = end;
    plan->reason = reason;
    if (end != Plan::End::Continue && !plan->reason.empty()) {
      dump(recorder_.settings.current(), Dump::segments, "a region", [&] {
        return end == Plan::End::Interpret
                   ? str("the interpreter runs it, because ", reason)
                   : str(end == Plan::End::Cut ? "ATen runs " : "a plan ends before ",
                         code_[exit].name, ", because ", reason, "\n  at ",
                         locate(code_[exit].line));
      });
    }
    return plan;
  }

  const Bytecode& code_;
  int start_;
  int pc_ = start_;
  Experience& experience_;
  Frame real_;
  std::vector<Traced> traced_;
  std::map<int, Traced> constants_;
  Recorder recorder_;
  OperatorTracer operators_;
  std::map<int, Loop> loops_;  ///< those that the trace is in, by their test
  int64_t unrolled_ = 0;
  bool has_applied_ = false;
  std::vector<const Instruction*> applied_;
  bool grad_mode_ = recorder_.plan.mode.grad;
  std::optional<aten::Count> count_;
};

}  // namespace

std::unique_ptr<Plan> trace(const Bytecode& code, int start, const Frame& frame, const Mode& mode,
                            const RegionSettings& settings, Experience& experience) {
  // Checkpointing counts the tensors that are saved, and must not see the rehearsal's.
  const WithoutSavedTensorHooks unseen;
  const Timer timer(settings.current(), "tracing and fusing");
  for (;;) {  // each reason to begin again arises once
    Tracer tracer(code, start, frame, mode, settings, experience);
    const std::optional<aten::Unsupported> stop = tracer.advance();
    if (stop && stop->remedy == aten::Remedy::InterpretOnce) {
      tell_left_out("", tracer.line(), stop->what());
      return nullptr;
    }
    if (auto plan = tracer.finish(stop)) {
      return plan;
    }
  }
}

}  // namespace jitfuse
