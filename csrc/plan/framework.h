#pragma once

#include "plan/plan.h"

namespace jitfuse {

/// Memory from PyTorch's allocator, by the numbers of the buffers.
class Holdings {
 public:
  explicit Holdings(c10::Device device) : device_(device) {}

  void* allocate(int buffer, size_t bytes) {
    return hold(buffer, allocator_of(device_)->allocate(bytes));
  }
  void* hold(int buffer, c10::DataPtr memory);
  void release(int buffer);

 private:
  c10::Device device_;
  c10::SmallVector<std::pair<int, c10::DataPtr>, 8> held_;  ///< few are alive at once
};

/// Serves one run of a plan, whose results are in the frame already, on the current stream.
class TorchFramework : public runtime::Framework {
 public:
  TorchFramework(const Plan& plan, Frame& frame, const Settings& settings)
      : plan_(plan), frame_(frame), settings_(settings), holdings_(plan.device) {}

  void* allocate(int buffer, size_t bytes) override { return holdings_.allocate(buffer, bytes); }
  void release(int buffer) override { holdings_.release(buffer); }
  void* provide(int buffer) override;
  bool let_go(int buffer) override;
  void call(const runtime::LibraryStep& step, std::span<const int64_t> registers,
            std::span<void*> buffers) override;
  std::unique_ptr<runtime::Reservation> reserve(const device::Target& target,
                                                bool only_convolutions, int64_t largest) override;

 private:
  /// Of the result that the buffer is, or null.
  const c10::Storage* storage_of(int buffer) const;

  const Plan& plan_;
  Frame& frame_;
  const Settings& settings_;
  Holdings holdings_;
};

}  // namespace jitfuse
