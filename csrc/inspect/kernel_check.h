#pragma once

#include <ATen/core/Tensor.h>

#include <map>

#include "runtime/sequence.h"

namespace jitfuse {

/// Compares what the kernels of one step write with what ATen computes from the step's math.
class KernelCheck {
 public:
  /// Before the step runs.
  KernelCheck(const runtime::Step& step, const runtime::Run& run, c10::Device device);

  /// After it has run.
  std::optional<std::string> difference();
  /// False once the step has turned out to have several right outcomes.
  bool is_determined() const { return is_determined_; }

 private:
  std::vector<at::Tensor> expected(std::optional<int> trial);

  const runtime::Step& step_;
  const runtime::Run& run_;
  c10::Device device_;
  /// What each buffer that is written held, and where it is.
  struct Written {
    at::Tensor before;
    at::Tensor real;
  };
  std::map<int, Written> written_;
  bool is_determined_ = true;
};

}  // namespace jitfuse
