// A host that knows nothing of jitfuse: it loads a potential, and computes energies and forces from
// several threads.
//
//   forces potential.pt cuda 4

#include <ATen/ATen.h>
#include <dlfcn.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/jit/serialization/import.h>

#include <future>
#include <iomanip>
#include <iostream>

namespace {

/// Moves the atoms down their forces, and gives the last energy.
double relax(torch::jit::Module potential, c10::Device device, int64_t atoms) {
  constexpr int kSteps = 20;
  constexpr double kStep = 1e-3;
  at::Tensor positions = at::arange(3 * atoms, at::TensorOptions(device).dtype(at::kDouble))
                             .square()
                             .sin()
                             .mul(4)
                             .view({atoms, 3});
  at::Tensor energy;
  for (int step = 0; step < kSteps; ++step) {
    energy = potential.forward({positions.requires_grad_()}).toTensor();
    const at::Tensor forces = -torch::autograd::grad({energy}, {positions})[0];
    positions = positions.detach() + kStep * forces;
  }
  return energy.item<double>();
}

}  // namespace

int main(int count, char** arguments) try {
  if (count != 4) {
    std::cerr << "usage: forces MODEL DEVICE THREADS\n";
    return 2;
  }
  const c10::Device device(arguments[2]);
  if (device.is_cuda() && dlopen("libtorch_cuda.so", RTLD_NOW | RTLD_GLOBAL) == nullptr) {
    throw std::runtime_error(dlerror());
  }
  const torch::jit::Module potential = torch::jit::load(arguments[1], device);
  std::vector<std::future<double>> energies;
  for (int thread = 0; thread < std::stoi(arguments[3]); ++thread) {
    energies.push_back(std::async(std::launch::async, relax, potential, device, 30 + 7 * thread));
  }
  for (std::future<double>& energy : energies) {
    std::cout << std::setprecision(12) << energy.get() << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
