#include "trace/random_operators.h"

#include <ATen/Context.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include "aten/table.h"
#include "eager/generator.h"

namespace jitfuse {
namespace {

/// Dropout takes no generator. This keeps every element, in as many steps as ATen takes.
at::Tensor keep_all(const at::Tensor& x, const std::string& name, bool in_place) {
  TORCH_CHECK(name.find("feature") == std::string::npos || x.dim() >= 2, "it has no channels");
  const at::Tensor one = x.new_ones({});
  const at::Tensor kept = in_place ? x.mul_(one) : x.mul(one);
  return name.find("alpha") != std::string::npos ? kept.add_(0) : kept;
}

}  // namespace

std::optional<c10::Device> generator_of(const Instruction& instruction, const Stack& arguments) {
  const aten::Entry* entry = instruction.meaning.entry;
  if (entry == nullptr || !entry->draws ||
      !entry->draws([&](size_t at) { return is_set(arguments[at]); }) ||
      std::ranges::any_of(arguments, &IValue::isGenerator)) {
    return std::nullopt;
  }
  const std::vector<at::Tensor> tensors = tensors_in(arguments);
  c10::Device device = tensors.empty() ? c10::Device(c10::kCPU) : tensors[0].device();
  for (const IValue& argument : arguments) {
    device = argument.isDevice() ? argument.toDevice() : device;
  }
  if (!device.is_cuda()) {
    return device.is_cpu() ? std::optional(device) : std::nullopt;
  }
  at::globalContext().lazyInitDevice(device.type());
  device = device.has_index() ? device : c10::impl::getDeviceGuardImpl(device.type())->getDevice();
  at::globalContext().defaultGenerator(device);  // which raises if there is no such GPU
  return device;
}

void run_privately(const Instruction& instruction, bool as_twin, c10::Device device,
                   Stack& values) {
  const c10::FunctionSchema& schema = *instruction.schema;
  const std::string& name = schema.name();
  if (const auto at = schema.argumentIndexWithName("generator")) {
    values[*at] = private_generator(device, 0);
  } else if (const auto rate = schema.argumentIndexWithName("dropout_p")) {
    values[*rate] = 0.0;
  } else if (name == "aten::native_dropout") {
    values[2] = false;  // `train`
  } else if (name.find("dropout") == std::string::npos) {
    values.insert(values.begin() + 1, private_generator(device, 0));
    c10::Dispatcher::singleton().findSchemaOrThrow(name.c_str(), "generator").callBoxed(values);
    return;
  } else if (const double p = values[1].toDouble();
             0 < p && p < 1 && values[0].toTensor().numel() > 0) {
    values = {keep_all(values[0].toTensor(), name, instruction.meaning.in_place && !as_twin)};
    return;
  }
  as_twin ? instruction.meaning.twin(values) : instruction(values);
}

}  // namespace jitfuse
