// A host that knows nothing of jitfuse: it moves atoms by Newton's laws, and prints the total
// energy at each tenth of the way. The potential has the attributes `positions` and `masses`.
//
//   dynamics potential.pt cuda 10000

#include <ATen/ATen.h>
#include <dlfcn.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/jit/serialization/import.h>

#include <iomanip>
#include <iostream>

int main(int count, char** arguments) try {
  constexpr double kStep = 0.02;
  if (count != 4) {
    std::cerr << "usage: dynamics MODEL DEVICE STEPS\n";
    return 2;
  }
  const c10::Device device(arguments[2]);
  if (device.is_cuda() && dlopen("libtorch_cuda.so", RTLD_NOW | RTLD_GLOBAL) == nullptr) {
    throw std::runtime_error(dlerror());
  }
  torch::jit::Module potential = torch::jit::load(arguments[1], device);
  const int steps = std::stoi(arguments[3]);
  const at::Tensor masses = potential.attr("masses").toTensor();
  at::Tensor positions = potential.attr("positions").toTensor();
  at::Tensor velocities = at::zeros_like(positions);
  for (int step = 0; step <= steps; ++step) {
    const at::Tensor here = positions.detach().requires_grad_();
    const at::Tensor energy = potential.forward({here}).toTensor();
    const at::Tensor kick = torch::autograd::grad({energy}, {here})[0] * (-kStep / 2) / masses;
    velocities = step > 0 ? velocities + kick : velocities;
    if (step % std::max(steps / 10, 1) == 0) {
      const auto kinetic = (masses * velocities.square()).sum().item<double>() / 2;
      std::cout << std::setprecision(12) << step << ' ' << energy.item<double>() + kinetic << ' '
                << kinetic << '\n'
                << std::flush;
    }
    velocities = velocities + kick;
    positions = positions + kStep * velocities;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
