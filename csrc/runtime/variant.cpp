#include "runtime/variant.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "compile/dumps.h"

namespace jitfuse::runtime {
namespace {

template <class T>
Argument bytes_of(const T& value) {
  Argument argument{};
  std::memcpy(argument.data(), static_cast<const void*>(&value), sizeof value);
  return argument;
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

Variant::Variant(const fusion::Bundle& bundle, const compile::GeneratedBundle& generated,
                 std::span<const ir::Condition> more, size_t first_register,
                 std::vector<device::CompileJob>& jobs)
    : sizes_(first_register), conditions_(generated.conditions) {
  conditions_.insert(conditions_.end(), more.begin(), more.end());
  for (const ir::Condition& condition : conditions_) {
    sizes_.require(condition);
  }

  std::vector<Parameter> pointers;
  for (const fusion::Segment& segment : bundle) {
    for (size_t at = 0; at < segment.buffers.size(); ++at) {
      pointers.push_back({Form::Pointer, segment.buffers[at],
                          sizes_.compute(segment.program.buffers[at].length),
                          sizes_.compute(segment.skipped_bytes(at))});
    }
  }
  calls_.reserve(generated.kernels.size());
  for (const compile::GeneratedKernel& kernel : generated.kernels) {
    Call& call = calls_.emplace_back(describe(kernel, pointers));
    if (&bundle != generated.bundle) {
      call.description.operators.clear();  // a twin may come from other lines
      for (const compile::Scheduled& part : kernel.parts) {
        std::ranges::move(compile::operators_of(bundle[part.segment].program),
                          std::back_inserter(call.description.operators));
      }
    }
    jobs.emplace_back(kernel.job).function = &call.fixed.function;
  }
}

Variant::Call Variant::describe(const compile::GeneratedKernel& generated,
                                const std::vector<Parameter>& pointers) {
  const kernel::Kernel& kernel = generated.kernel;
  Call call{.fixed = {.threads = kernel.threads,
                      .cluster = kernel.cluster,
                      .cooperative = kernel.cooperative,
                      .starts_early = kernel.starts_early},
            .blocks = sizes_.compute(kernel.blocks),
            .together = sizes_.compute(kernel.together),
            .shared_bytes = sizes_.compute(kernel.shared_bytes),
            .workspace_bytes = sizes_.compute(kernel.workspace_bytes),
            .counter_bytes = sizes_.compute(kernel.counter_bytes),
            .description = generated.description};
  for (const auto& [name, buffer, value] : kernel.parameters) {
    const bool wide = bytes(kernel[name].dtype) == 8;
    if (buffer >= 0) {
      call.parameters.push_back(pointers[buffer]);
    } else if (kernel[name].kind == kernel::Declaration::Kind::Workspace) {
      call.parameters.push_back({Form::Workspace, 0, 0});
    } else if (kernel[name].kind == kernel::Declaration::Kind::Divisor) {
      call.parameters.push_back(
          {wide ? Form::Divisor64 : Form::Divisor32, 0, sizes_.compute(value)});
    } else {
      const Form form = is_floating(kernel[name].dtype) ? (wide ? Form::Double : Form::Float)
                                                        : (wide ? Form::Bits64 : Form::Bits32);
      call.parameters.push_back({form, 0, sizes_.compute(value)});
    }
  }
  for (const auto& [name, lines, tensor] : kernel.maps) {
    const auto parameter = std::ranges::find(kernel.parameters, name, &kernel::Parameter::name);
    device::TensorMap& fixed = call.fixed.maps.at(call.maps.size()) = {
        static_cast<uint32_t>(parameter - kernel.parameters.begin()), static_cast<uint32_t>(lines)};
    for (size_t axis = 0; axis < tensor.slides.size(); ++axis) {
      fixed.first[axis] = static_cast<int16_t>(-tensor.slides[axis].padding);
      fixed.last[axis] = static_cast<int16_t>(tensor.slides[axis].overhang());
      fixed.steps[axis] = static_cast<uint16_t>(tensor.slides[axis].stride);
    }
    call.maps.push_back({sizes_.compute(tensor.offset), sizes_.compute(tensor.extents),
                         sizes_.compute(tensor.strides)});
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

bool Variant::may_be_refused() const {
  return std::ranges::any_of(
      calls_, [](const Call& call) { return call.fixed.cooperative || call.fixed.cluster > 1; });
}

bool Variant::prepare(std::vector<int64_t>& registers) const {
  if (registers.size() < sizes_.registers()) {
    registers.resize(sizes_.registers());
  }
  return sizes_.run(registers.data(), 0, sizes_.length());
}

void Variant::launch(std::span<const int64_t> registers, std::span<void* const> buffers,
                     void* workspace, Queue& queue, const Settings& settings) const {
  std::array<Argument, device::kMostArguments>
      arguments;  // left uninitialised, since this is the hot path
  for (const Call& call : calls_) {
    for (size_t at = 0; at < call.parameters.size(); ++at) {
      arguments[at] = pack(call.parameters[at], registers, buffers, workspace);
    }
    Launch launch = call.fixed;
    launch.blocks = registers[call.blocks];
    launch.together = registers[call.together];
    launch.shared_bytes = registers[call.shared_bytes];
    launch.workspace_bytes = registers[call.workspace_bytes];
    launch.workspace = launch.workspace_bytes > 0 ? workspace : nullptr;
    launch.counter_bytes = registers[call.counter_bytes];
    const auto read = [&](Register each) { return static_cast<uint32_t>(registers[each]); };
    for (size_t at = 0; at < call.maps.size(); ++at) {
      launch.maps[at].offset = read(call.maps[at].offset);
      std::ranges::transform(call.maps[at].extents, launch.maps[at].extents.begin(), read);
      std::ranges::transform(call.maps[at].strides, launch.maps[at].strides.begin(), read);
    }
    if (settings.prints(Dump::launch_params)) {
      std::vector<std::string> shown;
      for (const Parameter& parameter : call.parameters) {
        shown.push_back(show(parameter, arguments[shown.size()], registers));
      }
      dump_launch(launch, call.description, shown, registers, settings);
    }
    queue.push(launch, std::span(arguments).first(call.parameters.size()), call.description);
  }
}

std::string Variant::show(const Parameter& parameter, const Argument& argument,
                          std::span<const int64_t> registers) {
  const int64_t value = registers[parameter.value];
  switch (parameter.form) {
    case Form::Pointer:
      return str(std::bit_cast<void*>(argument[0]), ", ", value, " elements");
    case Form::Workspace:
      return str(std::bit_cast<void*>(argument[0]));
    case Form::Float:
    case Form::Double:
      return str(std::bit_cast<double>(value));
    default:
      return str(value);
  }
}

Argument Variant::pack(const Parameter& parameter, std::span<const int64_t> registers,
                       std::span<void* const> buffers, void* workspace) {
  const int64_t value = registers[parameter.value];
  switch (parameter.form) {
    case Form::Pointer:
      return {reinterpret_cast<uintptr_t>(buffers[parameter.buffer]) +
                  registers[parameter.skipped_bytes],
              static_cast<uint64_t>(value)};
    case Form::Workspace:
      return bytes_of(workspace);
    case Form::Bits32:
      return bytes_of(static_cast<uint32_t>(value));
    case Form::Float:
      return bytes_of(static_cast<float>(std::bit_cast<double>(value)));
    case Form::Divisor32:
      return bytes_of(divisor<uint32_t, uint64_t>(value));
    case Form::Divisor64:
      return bytes_of(divisor<uint64_t, __uint128_t>(value));
    default:
      return bytes_of(value);
  }
}

}  // namespace jitfuse::runtime
