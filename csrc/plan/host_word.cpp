#include "plan/host_word.h"

#include <ATen/core/CachingHostAllocator.h>
#include <ATen/ops/empty.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

namespace jitfuse {
namespace {

constexpr int64_t kUnanswered = INT64_MIN;

c10::Stream stream_of(c10::Device device) {
  return c10::impl::getDeviceGuardImpl(device.type())->getStream(device);
}

}  // namespace

HostWord::HostWord(c10::Device device, bool on_device) : device_(device) {
  const bool is_pinned = device.is_cuda() && !on_device;
  word_ = at::empty({}, at::TensorOptions(is_pinned ? c10::Device(at::kCPU) : device)
                            .dtype(at::kLong)
                            .pinned_memory(is_pinned));
  if (is_pinned) {
    *word_.mutable_data_ptr<int64_t>() = kUnanswered;
    // Other threads of the kernel may write it again after the host has seen it.
    at::getHostAllocator(at::kCUDA)->record_event(place(), word_.storage().data_ptr().get_context(),
                                                  stream_of(device));
  }
}

int64_t HostWord::read() const {
  constexpr int kLooksToAQuery = 1 << 14;
  if (word_.device() != device_) {
    const volatile int64_t* word = word_.const_data_ptr<int64_t>();
    // A fault on the device would leave it unanswered, and makes the query raise.
    for (int looks = 1; *word == kUnanswered; looks = looks % kLooksToAQuery + 1) {
      if (looks == kLooksToAQuery && stream_of(device_).query()) {
        break;
      }
    }
  }
  return word_.item<int64_t>();
}

}  // namespace jitfuse
