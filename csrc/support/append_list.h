#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <vector>

namespace jitfuse {

/// A list that any thread may search without a lock while one thread at a time appends.
/// Elements never move and are never removed.
template <class T>
class AppendList {
 public:
  /// The oldest element that `accepts` is true of, or null.
  template <class Accepts>
  T* find(Accepts accepts) const {
    for (Link* link = first_.load(std::memory_order_acquire); link != nullptr;
         link = link->next.load(std::memory_order_acquire)) {
      if (accepts(*link->element)) {
        return link->element.get();
      }
    }
    return nullptr;
  }

  /// `show(element)` for each, oldest first.
  template <class Show>
  auto map(Show show) const {
    std::vector<std::invoke_result_t<Show, const T&>> all;
    find([&](const T& element) {
      all.push_back(show(element));
      return false;
    });
    return all;
  }

  /// `append` and `size` need the caller's lock.
  T& append(std::unique_ptr<T> element) {
    std::atomic<Link*>& end = links_.empty() ? first_ : links_.back()->next;
    Link& link = *links_.emplace_back(std::make_unique<Link>());
    link.element = std::move(element);
    end.store(&link, std::memory_order_release);
    return *link.element;
  }
  size_t size() const { return links_.size(); }

 private:
  struct Link {
    std::unique_ptr<T> element;
    std::atomic<Link*> next = nullptr;
  };
  std::atomic<Link*> first_ = nullptr;
  std::vector<std::unique_ptr<Link>> links_;
};

}  // namespace jitfuse
