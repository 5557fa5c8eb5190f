#include "runtime/variant.h"

#include <array>
#include <bit>
#include <cstring>

#include "codegen/cuda_codegen.h"
#include "kernel/kernel.h"
#include "support/counters.h"
#include "support/error.h"

namespace jitfuse::runtime {
namespace {

/// Room for the largest argument, a 64-bit divisor.
using Slot = std::array<uint64_t, 3>;

/// Enough for any kernel whose parameters fit in 4 KB.
constexpr size_t kMostArguments = 1024;

template <class T>
void put(Slot& slot, const T& value) {
  std::memcpy(slot.data(), static_cast<const void*>(&value), sizeof value);
}

/// The fields of `Divisor` in codegen/device/integers.cuh (Granlund and Montgomery, 1994).
template <class T, class Wide>
std::array<T, 3> divisor(int64_t signed_value) {
  const auto value = static_cast<T>(signed_value);
  const auto shift = static_cast<T>(std::bit_width(static_cast<T>(value - 1)));
  const Wide excess = (Wide{1} << shift) - value;
  return {value, static_cast<T>((excess << (8 * sizeof(T))) / value + 1), shift};
}

void require_limits(const kernel::Kernel& kernel, const DeviceProperties& device,
                    ir::Guards& guards) {
  ensure(!guards.less(device.shared_bytes_per_block, kernel.shared_bytes), "a kernel needs ",
         guards.hint(kernel.shared_bytes),
         " bytes of shared memory, which is more than the device has");
  ensure(!guards.less(device.max_blocks, kernel.blocks), "a kernel needs ",
         guards.hint(kernel.blocks), " blocks, which is more than the device can launch");
  ensure(kernel.parameters.size() <= kMostArguments, "a kernel has ", kernel.parameters.size(),
         " parameters, which is too many");
}

}  // namespace

Variant::Variant(const fusion::Bundle& bundle, Target& target, const schedule::History& history,
                 std::span<const int64_t> registers)
    : sizes_(registers.size()) {
  ir::Guards guards({registers.begin(), registers.end()});
  const DeviceProperties device = limited_by_settings(target.properties());
  const std::vector<kernel::Kernel> kernels = build_kernels(bundle, device, history, guards);
  for (const kernel::Kernel& kernel : kernels) {
    require_limits(kernel, device, guards);
  }
  for (const ir::Condition& condition : guards.conditions()) {
    sizes_.require(condition);
  }

  std::vector<Argument> pointers;
  for (const fusion::Segment& segment : bundle) {
    for (size_t at = 0; at < segment.buffers.size(); ++at) {
      pointers.push_back(
          {Form::Pointer, segment.buffers[at], sizes_.compute(segment.program.buffers[at].length)});
    }
  }
  for (const kernel::Kernel& kernel : kernels) {
    calls_.push_back(describe(kernel, pointers));
    calls_.back().function =
        &target.function(kernel.name, codegen::generate_cuda(kernel, guards.hint(kernel.blocks)));
  }
}

Variant::Call Variant::describe(const kernel::Kernel& kernel,
                                const std::vector<Argument>& pointers) {
  Call call{.blocks = sizes_.compute(kernel.blocks),
            .together = sizes_.compute(kernel.together),
            .shared_bytes = sizes_.compute(kernel.shared_bytes),
            .workspace_bytes = sizes_.compute(kernel.workspace_bytes),
            .counter_bytes = sizes_.compute(kernel.counter_bytes),
            .threads = kernel.threads,
            .cluster = kernel.cluster,
            .cooperative = kernel.cooperative};
  for (const auto& [name, buffer, value] : kernel.parameters) {
    const bool wide = bytes(kernel[name].dtype) == 8;
    if (buffer >= 0) {
      call.arguments.push_back(pointers[buffer]);
    } else if (kernel[name].kind == kernel::Declaration::Kind::Workspace) {
      call.arguments.push_back({Form::Workspace, 0, 0});
    } else if (kernel[name].kind == kernel::Declaration::Kind::Divisor) {
      call.arguments.push_back(
          {wide ? Form::Divisor64 : Form::Divisor32, 0, sizes_.compute(value)});
    } else {
      const Form narrow = kernel[name].dtype == ir::DType::F32 ? Form::Float : Form::Bits32;
      call.arguments.push_back({wide ? Form::Bits64 : narrow, 0, sizes_.compute(value)});
    }
  }
  return call;
}

int64_t Variant::workspace_bytes(std::span<const int64_t> registers) const {
  int64_t most = 0;
  for (const Call& call : calls_) {
    most = std::max(most, registers[call.workspace_bytes]);
  }
  return most;
}

bool Variant::prepare(std::vector<int64_t>& registers) const {
  if (registers.size() < sizes_.registers()) {
    registers.resize(sizes_.registers());
  }
  return sizes_.run(registers.data(), 0, sizes_.length());
}

void Variant::launch(std::span<const int64_t> registers, std::span<void* const> buffers,
                     void* workspace, void* stream) const {
  for (const Call& call : calls_) {
    launch(call, registers, buffers, workspace, stream);
  }
}

void Variant::launch(const Call& call, std::span<const int64_t> registers,
                     std::span<void* const> buffers, void* workspace, void* stream) {
  // Left uninitialised: only the first few are used, and this is the hot path.
  std::array<Slot, kMostArguments> slots;
  std::array<void*, kMostArguments> pointers;
  std::array<int64_t, kMostArguments> lengths;
  for (size_t at = 0; at < call.arguments.size(); ++at) {
    const int64_t value = registers[call.arguments[at].value];
    pointers[at] = &slots[at];
    lengths[at] = value;
    switch (call.arguments[at].form) {
      case Form::Pointer:
        put(slots[at], buffers[call.arguments[at].buffer]);
        break;
      case Form::Workspace:
        put(slots[at], workspace);
        break;
      case Form::Bits32:
        put(slots[at], static_cast<uint32_t>(value));
        break;
      case Form::Bits64:
        put(slots[at], value);
        break;
      case Form::Float:
        put(slots[at], static_cast<float>(std::bit_cast<double>(value)));
        break;
      case Form::Divisor32:
        put(slots[at], divisor<uint32_t, uint64_t>(value));
        break;
      case Form::Divisor64:
        put(slots[at], divisor<uint64_t, __uint128_t>(value));
        break;
    }
  }
  call.function->launch({registers[call.blocks], call.threads, pointers.data(), lengths.data(),
                         stream, call.cluster, call.cooperative, registers[call.together],
                         registers[call.shared_bytes], workspace, registers[call.workspace_bytes],
                         registers[call.counter_bytes]});
  count(Counter::launches);
}

}  // namespace jitfuse::runtime
