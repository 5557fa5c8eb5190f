#pragma once

#include <torch/csrc/autograd/saved_variable.h>

#include <mutex>

namespace jitfuse {

/// What one call of a function has saved for backward. It holds on to no part of autograd's graph.
class SavedTensors {
 public:
  /// Unless it is the tensor `itself` that eager saves, a later assignment to `.data` passes by.
  /// Saved-tensor hooks run here, and in `unpack`.
  void add(const at::Tensor& tensor, bool itself);

  size_t size() const { return saved_.size(); }
  /// Whether kernels can read them all.
  bool are_plain() const { return are_plain_; }

  /// In the layout that it had.
  at::Tensor unpack(size_t at);
  void release(size_t at);

 private:
  struct Saved {
    torch::autograd::SavedVariable variable;
    at::DimVector sizes;
    at::DimVector strides;
    at::TensorOptions options;
    bool is_plain;
  };

  std::mutex mutex_;
  std::vector<Saved> saved_;
  bool are_plain_ = true;
};

}  // namespace jitfuse
