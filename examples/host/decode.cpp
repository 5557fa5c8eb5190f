// A host that knows nothing of jitfuse: it times a decoder at one length of its cache, and as the
// cache grows. The model takes a token, a mask and the cache, and gives logits and the longer
// cache. The second file has its first arguments, as the attribute `call`.
//
//   decode decoder.pt call.pt cuda 400

#include <ATen/ATen.h>
#include <dlfcn.h>
#include <torch/csrc/jit/serialization/import.h>

#include <chrono>
#include <iostream>

namespace {

/// The microseconds for each of so many `tokens`. It leaves the `call` that would come next.
double decode(torch::jit::Module& model, std::vector<c10::IValue>& call, int tokens, bool grows) {
  const int64_t prompt = call[1].toTensor().size(1);
  const at::Tensor mask = at::ones({1, prompt + tokens}, call[1].toTensor().options());
  mask.cpu();  // waits for the device
  const auto start = std::chrono::steady_clock::now();
  at::Tensor logits;
  for (int token = 0; token < tokens; ++token) {
    call[1] = mask.narrow(1, 0, prompt + (grows ? token : 0));
    const auto results = model.forward(call).toTuple();
    logits = results->elements()[0].toTensor();
    if (grows) {
      std::copy(results->elements().begin() + 1, results->elements().end(), call.begin() + 2);
    }
  }
  call[1] = mask.narrow(1, 0, prompt + (grows ? tokens : 0));
  logits.cpu();
  const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
  return time.count() / tokens;
}

}  // namespace

int main(int count, char** arguments) try {
  if (count != 5) {
    std::cerr << "usage: decode MODEL CALL DEVICE TOKENS\n";
    return 2;
  }
  const c10::Device device(arguments[3]);
  if (device.is_cuda() && dlopen("libtorch_cuda.so", RTLD_NOW | RTLD_GLOBAL) == nullptr) {
    throw std::runtime_error(dlerror());
  }
  const at::NoGradGuard serving;
  torch::jit::Module model = torch::jit::load(arguments[1], device);
  const auto call = torch::jit::load(arguments[2], device).attr("call").toListRef().vec();
  const int tokens = std::stoi(arguments[4]);
  for (const char* round : {"warm-up", "first", "second", "third"}) {
    std::vector<c10::IValue> from_start = call;
    std::vector<c10::IValue> halfway = call;
    const double growing = decode(model, from_start, tokens, true);
    decode(model, halfway, tokens / 2, true);
    std::cout << round << ": " << growing << " us as the cache grows, and "
              << decode(model, halfway, tokens, false) << " at its middle length\n";
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
