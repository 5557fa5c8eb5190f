#include "runtime/variant.h"

#include <array>
#include <bit>
#include <cstring>

#include "codegen/cuda_codegen.h"
#include "runtime/pipeline.h"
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

}  // namespace

Variant::Variant(const fusion::Segment& segment, Target& target, const schedule::History& history,
                 std::span<const int64_t> registers)
    : sizes_(registers.size()) {
  ir::Guards guards({registers.begin(), registers.end()});
  const DeviceProperties device = limited_by_settings(target.properties());
  const kernel::Kernel kernel = build_kernel(segment.program, device, history, guards);
  ensure(!guards.less(device.shared_bytes_per_block, kernel.shared_bytes), "a kernel needs ",
         guards.hint(kernel.shared_bytes),
         " bytes of shared memory, which is more than the device has");
  ensure(!guards.less(device.max_blocks, kernel.blocks), "a kernel needs ",
         guards.hint(kernel.blocks), " blocks, which is more than the device can launch");
  ensure(kernel.parameters.size() <= kMostArguments, "a kernel has ", kernel.parameters.size(),
         " parameters, which is too many");
  for (const ir::Condition& condition : guards.conditions()) {
    sizes_.require(condition);
  }
  for (const auto& [name, buffer, value] : kernel.parameters) {
    const bool wide = bytes(kernel[name].dtype) == 8;
    if (buffer >= 0) {
      arguments_.push_back({Form::Pointer, segment.buffers[buffer],
                            sizes_.compute(segment.program.buffers[buffer].length)});
    } else if (kernel[name].kind == kernel::Declaration::Kind::Workspace) {
      arguments_.push_back({Form::Workspace, 0, 0});
    } else if (kernel[name].kind == kernel::Declaration::Kind::Divisor) {
      arguments_.push_back({wide ? Form::Divisor64 : Form::Divisor32, 0, sizes_.compute(value)});
    } else {
      const Form narrow = kernel[name].dtype == ir::DType::F32 ? Form::Float : Form::Bits32;
      arguments_.push_back({wide ? Form::Bits64 : narrow, 0, sizes_.compute(value)});
    }
  }
  blocks_ = sizes_.compute(kernel.blocks);
  together_ = sizes_.compute(kernel.together);
  shared_bytes_ = sizes_.compute(kernel.shared_bytes);
  workspace_bytes_ = sizes_.compute(kernel.workspace_bytes);
  counter_bytes_ = sizes_.compute(kernel.counter_bytes);
  threads_ = kernel.threads;
  cluster_ = kernel.cluster;
  cooperative_ = kernel.resident_blocks > 0;
  function_ =
      &target.function(kernel.name, codegen::generate_cuda(kernel, guards.hint(kernel.blocks)));
}

bool Variant::prepare(std::vector<int64_t>& registers) const {
  if (registers.size() < sizes_.registers()) {
    registers.resize(sizes_.registers());
  }
  return sizes_.run(registers.data(), 0, sizes_.length());
}

void Variant::launch(std::span<const int64_t> registers, std::span<void* const> buffers,
                     void* workspace, void* stream) const {
  // Left uninitialised: only the first few are used, and this is the hot path.
  std::array<Slot, kMostArguments> slots;
  std::array<void*, kMostArguments> pointers;
  std::array<int64_t, kMostArguments> lengths;
  for (size_t at = 0; at < arguments_.size(); ++at) {
    const int64_t value = registers[arguments_[at].value];
    pointers[at] = &slots[at];
    lengths[at] = value;
    switch (arguments_[at].form) {
      case Form::Pointer:
        put(slots[at], buffers[arguments_[at].buffer]);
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
  function_->launch({registers[blocks_], threads_, pointers.data(), lengths.data(), stream,
                     cluster_, cooperative_, registers[together_], registers[shared_bytes_],
                     workspace, registers[workspace_bytes_], registers[counter_bytes_]});
  count(Counter::launches);
}

}  // namespace jitfuse::runtime
