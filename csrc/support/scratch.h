#pragma once

#include <vector>

#include "support/noncopyable.h"

namespace jitfuse {

/// An empty vector with the capacity of one that this thread has used before, so that the hot path
/// does not allocate. Calls may nest.
template <class T>
class Scratch : Noncopyable {
 public:
  Scratch() {
    if (!spares_.empty()) {
      items_ = std::move(spares_.back());
      spares_.pop_back();
    }
  }
  ~Scratch() {
    items_.clear();
    spares_.push_back(std::move(items_));
  }

  std::vector<T>& operator*() { return items_; }
  std::vector<T>* operator->() { return &items_; }

 private:
  static std::vector<std::vector<T>>& spares() {
    thread_local std::vector<std::vector<T>> kept;
    return kept;
  }

  std::vector<std::vector<T>>& spares_ = spares();
  std::vector<T> items_;
};

}  // namespace jitfuse
