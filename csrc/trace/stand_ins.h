#pragma once

#include <set>
#include <unordered_map>
#include <unordered_set>

#include "trace/undo.h"

namespace jitfuse {

/// Keeps a rehearsal from leaving a mark. Each real tensor is replaced by one over the same memory,
/// with a storage and a version counter of its own. Small writes go to that memory and are
/// undone. Once they add up to as much, the tensor and its views move to a private copy instead.
class StandIns : Noncopyable {
 public:
  /// With `tracks`, tensors that require a gradient get a history.
  explicit StandIns(bool tracks) : tracks_(tracks) {}
  ~StandIns();

  /// `tensor` itself if the rehearsal has made it.
  at::Tensor of(const at::Tensor& tensor);
  /// Replaces the tensors among `values` and in their lists. The lists themselves do not change.
  void substitute(Stack& values);
  void adopt(const at::Tensor& result);
  /// `tensor` is among the `arguments` of the operator with this `name`.
  void prepare_write(const at::Tensor& tensor, const std::string& name, const Stack& arguments);
  /// Ends the rehearsal.
  void undo_writes();

 private:
  struct Root {
    at::Tensor stand_in;
    bool is_shared_lazily = false;
    at::Tensor copy;
    size_t undone_bytes = 0;
    std::set<std::vector<int64_t>> undone_views;  ///< each as its offset, sizes and strides
  };

  bool tracks_;
  std::unordered_map<const void*, at::Tensor> by_real_;
  std::unordered_map<const void*, Root> by_storage_;
  std::unordered_set<const void*> made_;
  std::vector<Undo> undos_;
};

}  // namespace jitfuse
