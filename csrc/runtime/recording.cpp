#include "runtime/recording.h"

#include <algorithm>

#include "support/counters.h"

namespace jitfuse::runtime {

using Role = BufferUse::Role;

class Recording::GraphWriter : public Queue {
 public:
  GraphWriter(Recording& recording, const Target& target, const std::vector<bool>& staged,
              const Run& run)
      : self_(recording),
        uses_(recording.sequence_.buffers),
        staged_(staged),
        run_(run),
        of_library_(run.buffers.begin(), run.buffers.end()) {
    self_.buffers_ = of_library_;
    if (self_.sequence_.library_steps > 0) {
      const bool only_convolutions =
          std::ranges::all_of(self_.sequence_.steps, [](const Step& step) {
            return !step.library ||
                   std::holds_alternative<ir::Convolution>(step.library->routine.kind);
          });
      int64_t largest = 0;
      for (int buffer = 0; buffer < std::ssize(uses_); ++buffer) {
        largest = std::max(largest, is_reserved(buffer) ? run.registers[uses_[buffer].bytes] : 0);
      }
      reservation_ = run.framework.reserve(target, only_convolutions, largest);
      self_.memory_ = reservation_->keeper();
    }
  }

  void add(const Step& step, const Variant* variant, void* workspace) {
    for (const int buffer : step.begun) {
      if (is_reserved(buffer) && !uses_[buffer].from_library) {
        begin(buffer);
      }
    }
    if (step.library) {
      reservation_->record(*step.library, run_.registers, of_library_, *self_.graph_);
      for (const auto& [number, result] : step.library->results) {
        show_to_kernels(result.buffer);
      }
    } else {
      variant->launch(run_.registers, self_.buffers_, workspace, *this, run_.settings);
    }
    for (const int buffer : step.ended) {
      if (staged_[buffer] && uses_[buffer].role == Role::Output) {
        transfer(buffer, {run_.buffers[buffer], of_library_[buffer]}, /*inward=*/false);
      }
      if (is_reserved(buffer)) {
        reservation_->release(buffer);
      }
    }
  }

  void end() {
    if (reservation_) {
      reservation_->end(*self_.graph_);
    }
  }

  void push(const Launch& launch, std::span<const Argument> arguments,
            const Description& kernel) override {
    self_.graph_->add(launch, arguments);
    self_.launches_.push(launch, arguments, kernel);
  }

 private:
  bool is_reserved(int buffer) const {
    return staged_[buffer] ||
           (uses_[buffer].role == Role::Intermediate && uses_[buffer].in_library);
  }

  void begin(int buffer) {
    const bool is_input = uses_[buffer].role == Role::Input;
    const size_t skip =
        is_input ? reinterpret_cast<uintptr_t>(run_.buffers[buffer]) % kLibraryAlignment : 0;
    of_library_[buffer] = static_cast<char*>(reservation_->allocate(
                              buffer, skip + run_.registers[uses_[buffer].bytes])) +
                          skip;
    if (is_input) {
      transfer(buffer, {of_library_[buffer], run_.buffers[buffer]}, /*inward=*/true);
    } else {
      show_to_kernels(buffer);
    }
  }

  void show_to_kernels(int buffer) {
    self_.reserved_.emplace_back(buffer, self_.buffers_[buffer] = of_library_[buffer]);
  }

  void transfer(int buffer, Copy copy, bool inward) {
    copy.bytes = run_.registers[uses_[buffer].bytes];
    self_.graph_->add(copy);
    self_.transfers_.push_back({buffer, inward, copy});
  }

  Recording& self_;
  const std::vector<BufferUse>& uses_;
  const std::vector<bool>& staged_;
  const Run& run_;
  std::vector<void*> of_library_;  ///< where library steps find each buffer
  std::unique_ptr<Reservation> reservation_;
};

class Recording::Patcher : public Queue {
 public:
  explicit Patcher(Recording& recording) : self_(recording) {}

  void push(const Launch& launch, std::span<const Argument> arguments,
            const Description& /*kernel*/) override {
    self_.launches_.patch(*self_.graph_, number_++, launch, arguments);
  }

 private:
  Recording& self_;
  size_t number_ = 0;
};

Recording::Recording(const Sequence& sequence, const Target& target,
                     const std::vector<bool>& staged, const Run& run, void* workspace)
    : sequence_(sequence), graph_(target.make_graph()) {
  {
    GraphWriter writer(*this, target, staged, run);
    auto variant = run.variants.begin();
    for (const Step& step : sequence.steps) {
      writer.add(step, *variant++, workspace);
    }
    writer.end();
  }
  graph_->finish();
}

void Recording::patch(const Run& run, void* workspace) {
  for (size_t number = 0; number < transfers_.size(); ++number) {
    auto& [buffer, inward, held] = transfers_[number];
    Copy copy = held;
    if (inward) {
      copy.from = run.buffers[buffer];
    } else {
      copy.to = run.buffers[buffer];
    }
    if (copy != held) {
      graph_->change(number, copy);
      held = copy;
    }
  }
  std::ranges::copy(run.buffers, buffers_.begin());
  for (const auto& [buffer, address] : reserved_) {
    buffers_[buffer] = address;
  }
  Patcher patcher(*this);
  for (const Variant* variant : run.variants) {
    if (variant != nullptr) {
      variant->launch(run.registers, buffers_, workspace, patcher, run.settings);
    }
  }
}

void Recording::launch(void* stream) {
  graph_->launch(stream);
  count(Counter::replays);
  count(Counter::launches, std::ssize(launches_));
  if (sequence_.library_steps > 0) {
    count(Counter::library_steps, static_cast<int64_t>(sequence_.library_steps));
  }
}

}  // namespace jitfuse::runtime
