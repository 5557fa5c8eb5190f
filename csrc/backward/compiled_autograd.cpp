#include "backward/compiled_autograd.h"

#include <ATen/ops/scalar_tensor.h>
#include <torch/csrc/dynamo/compiled_autograd.h>

#include <bit>

namespace jitfuse {

namespace autograd = torch::autograd;
namespace dynamo = torch::dynamo::autograd;

LateCall::~LateCall() {
  if (address_.defined()) {
    *address_.mutable_data_ptr<int64_t>() = 0;
  }
}

void LateCall::collect(autograd::CompiledNodeArgs& arguments, int kind,
                       const autograd::Node* node) {
  if (!address_.defined()) {
    address_ = at::scalar_tensor(std::bit_cast<int64_t>(node), at::kLong);
  }
  arguments.collect(kind);
  arguments.collect(address_);
}

Tensors LateCall::trace(autograd::SwapSavedVariables& saved, const autograd::Node& node,
                        const Tensors& gradients, Apply apply) {
  const auto& compiler = dynamo::getPyCompilerInterface();
  const std::string name = compiler->bind_function(
      saved.get_py_compiler(), node.name(),
      [apply = std::move(apply)](const Tensors& given, const std::vector<c10::IValue>& arguments) {
        const auto* meant =
            std::bit_cast<const autograd::Node*>(arguments[0].toTensor().item<int64_t>());
        TORCH_CHECK(meant != nullptr, "a compiled backward has outlived autograd's graph");
        return apply(*meant, given);
      },
      {c10::TensorType::get()}, /*is_custom_function=*/true, /*is_traceable=*/false);
  saved.before(address_);
  Tensors results = compiler->call_function(
      saved.get_py_compiler(), "apply_functional", name, gradients, {address_},
      dynamo::IValuePacker<std::vector<std::optional<autograd::InputMetadata>>>::pack(
          dynamo::get_input_metadata(node.next_edges())));
  saved.after(address_);
  return results;
}

}  // namespace jitfuse
