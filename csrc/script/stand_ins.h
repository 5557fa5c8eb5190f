#pragma once

#include <ATen/core/Tensor.h>

#include <unordered_map>
#include <unordered_set>

#include "script/roles.h"

namespace jitfuse::script {

/// Keeps a rehearsal from leaving a mark. Each real tensor is replaced by one over the same memory,
/// with a storage and a version counter of its own. Its first write moves it, and with it the views
/// that were made of it, to a private copy.
class StandIns {
 public:
  /// `tensor` itself if the rehearsal has made it.
  at::Tensor of(const at::Tensor& tensor);
  /// Replaces the tensors among `values` and in their lists. The lists themselves do not change.
  void substitute(Stack& values);
  void adopt(const at::Tensor& result);
  void prepare_write(const at::Tensor& tensor);

 private:
  struct Root {
    at::Tensor stand_in;
    at::Tensor copy;
  };

  std::unordered_map<const void*, at::Tensor> by_real_;
  std::unordered_map<const void*, Root> by_storage_;
  std::unordered_set<const void*> made_;
};

/// What tells its storage from others.
inline const void* storage_of(const at::Tensor& tensor) {
  return tensor.storage().unsafeGetStorageImpl();
}

/// How many elements lie from the first of `tensor` to its last, which must exist.
int64_t span_of(const at::Tensor& tensor);

}  // namespace jitfuse::script
