#include "inspect/verifier.h"

#include <ATen/Context.h>
#include <ATen/core/grad_mode.h>
#include <c10/core/AutogradState.h>
#include <torch/csrc/autograd/autograd.h>

#include "aten/table.h"
#include "backward/autograd_node.h"
#include "eager/generator.h"
#include "eager/judge.h"
#include "inspect/kernel_check.h"
#include "inspect/private_copy.h"
#include "plan/observer.h"
#include "support/debug_stream.h"
#include "support/error.h"

namespace jitfuse {
namespace {

using at::Tensor;

Tensor cloned(const Tensor& storage) { return storage.clone(); }

/// The call has run an operator that must not run again.
struct Unrepeatable : std::exception {};

/// A check that cannot be made is no reason to stop the user's program.
template <class Check>
void attempt(const Check& check) {
  try {
    check();
  } catch (const Unrecoverable&) {
    throw;
  } catch (const Unrepeatable&) {
    return;
  } catch (const c10::Error& error) {
    say("verification skipped", error.what_without_backtrace());
  } catch (const std::exception& error) {
    say("verification skipped", error.what());
  }
}

/// Checks each kernel of one call of a region, and of its backward passes.
class Verifier : public Observer {
 public:
  Verifier(const Suspect& region, Incident incident)
      : incident(std::move(incident)), settings_(region.settings), reproduce_(region.reproduce) {}

  void left_out(const std::string& name, const Locator& /*line*/,
                const std::string& /*reason*/) override {
    has_fallen_back = has_fallen_back || name.empty();
    is_determined = is_determined && name != "aten::grad";
  }

  int place() const override { return incident.order + 1; }
  void returns_to(int place) override { incident.order = place; }

  void runs(const Plan& plan) override {
    device = plan.kernels ? plan.device : device;
    is_determined = is_determined && !plan.draw;
  }

  void before(const runtime::Step& step, const runtime::Run& run) override {
    first_of_step_ = kernels.size();
    check_.reset();
    if (!step.library && !is_capturing(device)) {
      attempt([&] { check_.emplace(step, run, device); });
    }
  }

  void launched(const device::Launch& /*launch*/, const compile::Description& kernel,
                const runtime::Run& /*run*/) override {
    kernels.push_back(&kernel);
  }

  void after(const runtime::Step& /*step*/, const runtime::Run& /*run*/) override {
    std::optional<std::string> difference;
    if (check_) {
      attempt([&] { difference = check_->difference(); });
      is_determined = is_determined && check_->is_determined();
      check_.reset();
    }
    if (difference) {
      report(std::span(kernels).subspan(first_of_step_),
             "does not compute its math: " + *difference);
    }
  }

  [[noreturn]] void report(std::span<const compile::Description* const> suspects,
                           const std::string& what) const {
    std::set<std::string> labels;
    std::vector<compile::OperatorCall> operators;
    for (const compile::Description* kernel : suspects) {
      labels.insert(kernel->label);
      std::ranges::copy(kernel->operators, std::back_inserter(operators));
    }
    std::string text = str(labels.size() == 1 ? "the kernel " : "one of the kernels ", join(labels),
                           ' ', what, '\n', compile::list_with_lines(operators));
    try {
      text += reproduce_ ? "To see it again, run " + reproduce_(incident, settings_).string() : "";
    } catch (const std::exception& error) {
      text += str("No script could be written for it: ", error.what());
    }
    say("difference", text);
    throw Unrecoverable("jitfuse's verification has failed: " + text);
  }

  Incident incident;
  std::vector<const compile::Description*> kernels;
  c10::Device device = c10::kCPU;
  /// No random number was drawn, no element scattered to twice, and the engine has run no hook or
  /// history, which copies would lack.
  bool is_determined = true;
  bool has_fallen_back = false;

 private:
  const Settings& settings_;
  Reproducer reproduce_;
  std::optional<KernelCheck> check_;
  size_t first_of_step_ = 0;
};

/// Puts the generator of a device back as it was when this was made.
class GeneratorRewind : Noncopyable {
 public:
  explicit GeneratorRewind(c10::Device device)
      : generator_(at::globalContext().defaultGenerator(device)), before_(state()) {}
  ~GeneratorRewind() {
    const std::lock_guard lock(generator_.mutex());
    generator_.set_state(before_);
  }

  bool has_moved() { return !state().equal(before_); }

 private:
  Tensor state() {
    const std::lock_guard lock(generator_.mutex());
    return generator_.get_state();
  }

  at::Generator generator_;
  Tensor before_;
};

/// The interpreter's side of a comparison.
class Interpretation {
 public:
  Interpretation(const Suspect& region, const Stack& arguments, c10::Device device)
      : code_(region.code), arguments_(arguments), device_(device) {}

  /// The results, and then the arguments as they are afterwards. `trial` is as in judge.h.
  Tensors values(std::optional<int> trial) {
    return observed(trial, [](const PrivateCopy& given, Stack results) {
      results.insert(results.end(), given.values.begin(), given.values.end());
      return all_tensors_in(results);
    });
  }

  /// `weights` are the incoming gradients, and those that are missing are drawn.
  Tensors gradients(std::optional<int> trial, Tensors& weights) {
    return observed(trial, [&](const PrivateCopy& given, const Stack& results) {
      return differentiate(given, results, weights);
    });
  }

  static Tensors differentiate(const PrivateCopy& given, const Stack& results, Tensors& weights) {
    const Tensors all = all_tensors_in(results);
    weights.resize(all.size());
    Tensors outputs;
    Tensors incoming;
    for (size_t at = 0; at < all.size(); ++at) {
      if (all[at].requires_grad()) {
        if (!weights[at].defined()) {
          weights[at] = all[at]
                            .detach()
                            .new_empty(all[at].sizes())
                            .normal_(0, 1, private_generator(all[at].device(), at));
        }
        outputs.push_back(all[at]);
        incoming.push_back(weights[at].to(all[at].dtype()));
      }
    }
    if (outputs.empty() || given.leaves.empty()) {
      return {};
    }
    Tensors found =
        torch::autograd::grad(outputs, given.leaves, incoming, false, false, /*allow_unused=*/true);
    for (size_t at = 0; at < found.size(); ++at) {
      found[at] =
          found[at].defined() ? found[at] : given.leaves[at].new_zeros(given.leaves[at].sizes());
    }
    return found;
  }

  bool has_drawn() const { return has_drawn_; }

 private:
  /// Some operators have no float64 form, and then trials only disturb.
  template <class Observe>
  Tensors observed(std::optional<int> trial, const Observe& observe) {
    if (trial && widens_) {
      try {
        return run(trial, observe);
      } catch (const std::exception&) {
        widens_ = false;
      }
    }
    return run(trial, observe);
  }

  template <class Observe>
  Tensors run(std::optional<int> trial, const Observe& observe) {
    const at::AutoGradMode restored(at::GradMode::is_enabled());
    GeneratorRewind on_host(c10::kCPU);
    GeneratorRewind on_device(device_);
    seed_ = int64_t{trial.value_or(0)} << 32;
    const PrivateCopy given(arguments_, [&](const Tensor& storage) {
      return trial ? in_trial(storage.clone(), *trial) : storage.clone();
    });
    Frame frame = given.values;
    frame.resize(code_.slots());
    for (int pc = 0; pc < code_.size();) {
      const Instruction& instruction = code_[pc];
      if (instruction.has_effect) {
        throw Unrepeatable();
      }
      pc = code_.step(pc, frame);
      for (const int slot :
           trial&& instruction.role == Role::Lowered ? instruction.outputs : std::vector<int>()) {
        adjust(frame[slot], instruction, *trial);
      }
    }
    has_drawn_ = has_drawn_ || on_host.has_moved() || on_device.has_moved();
    Stack results;
    code_.unload(frame, results);
    return observe(given, std::move(results));
  }

  /// Values are disturbed as much as the coarsest dtype so far would round them.
  Tensor in_trial(const Tensor& value, int trial) {
    if (!value.is_floating_point() && !value.is_complex()) {
      return value;
    }
    const at::ScalarType own = c10::toRealValueType(value.scalar_type());
    coarsest_ = c10::elementSize(own) < c10::elementSize(coarsest_) ? own : coarsest_;
    const Tensor wide = widens_ ? value.to(widest_like(value.scalar_type())) : value;
    at::Generator noise = private_generator(value.device(), seed_++);
    return trial > 0 ? disturbed(wide, coarsest_, noise) : wide;
  }

  /// Casts and factories give narrow floats again, and what `empty` gives may be anything.
  void adjust(IValue& value, const Instruction& instruction, int trial) {
    if (!value.isTensor() || !value.toTensor().defined() || !instruction.meaning.written.empty() ||
        instruction.meaning.entry->role != aten::Entry::Role::Compute) {
      return;
    }
    const Tensor& result = value.toTensor();
    if (instruction.name.find("empty") != std::string::npos) {
      const bool is_inexact = result.is_floating_point() || result.is_complex();
      result.detach().fill_(trial % 2 == 0 ? at::Scalar(0)
                            : is_inexact   ? at::Scalar(NAN)
                                           : at::Scalar(1));
    }
    // What others can reach too must stay the same memory.
    if (result.use_count() == 1 && !result.is_view()) {
      value = in_trial(result, trial);
    }
  }

  const Bytecode& code_;
  const Stack& arguments_;
  c10::Device device_;
  int64_t seed_ = 0;
  at::ScalarType coarsest_ = at::kDouble;
  bool widens_ = true;
  bool has_drawn_ = false;
};

/// While one lives, backward runs on the calling thread, and no hook sees what is saved.
class Unobserved : Noncopyable {
 public:
  Unobserved() { c10::AutogradState::get_tls_state().set_multithreading_enabled(false); }
  ~Unobserved() { c10::AutogradState::get_tls_state().set_multithreading_enabled(threaded_); }

 private:
  WithoutSavedTensorHooks hooks_;
  bool threaded_ = c10::AutogradState::get_tls_state().get_multithreading_enabled();
};

void compare_gradients(const Suspect& region, const Verifier& first, Interpretation& interpreted) {
  const auto verifier = std::make_shared<Verifier>(region, first.incident);
  Tensors& weights = verifier->incident.gradients;
  const Tensors want = interpreted.gradients(std::nullopt, weights);
  const PrivateCopy given(first.incident.arguments, cloned);
  Stack results = given.values;
  {
    const ObserverGuard observed(verifier);
    region.fused(results);
  }
  const auto forward = std::ssize(verifier->kernels);
  const Tensors got = Interpretation::differentiate(given, results, weights);
  if (const auto found = find_difference(
          got, want, [&](int trial) { return interpreted.gradients(trial, weights); })) {
    verifier->report(std::span(verifier->kernels).subspan(forward),
                     "gives another gradient than the interpreter: " + found->text);
  }
}

void compare(const Suspect& region, const Verifier& verifier, const Stack& arguments,
             const Stack& results) {
  const Unobserved unobserved;
  Interpretation interpreted(region, verifier.incident.arguments, verifier.device);
  const Tensors want = interpreted.values(std::nullopt);
  if (interpreted.has_drawn()) {
    return;
  }
  Tensors got = all_tensors_in(results);
  const size_t returned = got.size();
  const bool trains =
      at::GradMode::is_enabled() && std::ranges::any_of(got, &Tensor::requires_grad);
  std::ranges::copy(all_tensors_in(arguments), std::back_inserter(got));
  if (got.size() != want.size()) {
    verifier.report(verifier.kernels,
                    "belongs to a call that gives another number of tensors than the interpreter");
  }
  if (const auto found =
          find_difference(got, want, [&](int trial) { return interpreted.values(trial); })) {
    verifier.report(verifier.kernels, str("computes its math, but the interpreter has another ",
                                          found->result < returned ? str("result ", found->result)
                                                                   : "argument afterwards",
                                          ": ", found->text));
  }
  if (trains) {
    compare_gradients(region, verifier, interpreted);
  }
}

/// So that a wrong backward kernel can be run again with the same gradients.
void note_gradients(const std::shared_ptr<Verifier>& verifier, const Stack& arguments,
                    const Stack& results) {
  const Tensors given = all_tensors_in(arguments);
  const Tensors all = all_tensors_in(results);
  verifier->incident.gradients.resize(all.size());
  for (size_t at = 0; at < all.size(); ++at) {
    if (all[at].grad_fn() &&
        std::ranges::none_of(given, [&](const Tensor& each) { return each.is_same(all[at]); })) {
      all[at].register_hook([weak = std::weak_ptr(verifier), at](const Tensor& gradient) {
        if (const auto alive = weak.lock()) {
          alive->incident.gradients[at] = gradient.detach();
        }
      });
    }
  }
}

}  // namespace

void verify(const Suspect& region, Stack& stack) {
  const Stack arguments(stack.end() - region.code.inputs(), stack.end());
  const auto below = std::ssize(stack) - std::ssize(arguments);
  const bool captured = std::ranges::any_of(
      all_tensors_in(arguments), [](const Tensor& each) { return is_capturing(each.device()); });
  std::shared_ptr<Verifier> verifier;
  if (!captured && !Mode::sees_each_operator()) {
    const Unobserved unobserved;
    attempt([&] {
      verifier = std::make_shared<Verifier>(
          region, Incident{PrivateCopy(arguments, cloned).values, at::GradMode::is_enabled(),
                           region.code.writes()});
    });
  }
  {
    const ObserverGuard observed(verifier ? verifier : std::make_shared<Observer>());
    region.fused(stack);
  }
  if (verifier && !verifier->kernels.empty() && !verifier->has_fallen_back &&
      !is_capturing(verifier->device)) {
    const Stack results(stack.begin() + below, stack.end());
    if (verifier->is_determined) {
      const at::AutoGradMode as_before(verifier->incident.grad_mode);
      attempt([&] { compare(region, *verifier, arguments, results); });
    }
    note_gradients(verifier, arguments, results);
  }
}

}  // namespace jitfuse
