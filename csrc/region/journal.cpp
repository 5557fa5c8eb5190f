#include "region/journal.h"

#include <ATen/SavedTensorHooks.h>
#include <c10/core/AutogradState.h>
#include <torch/csrc/autograd/graph_task.h>

#include "support/fork_and_exit.h"

namespace jitfuse {
namespace {

std::atomic<std::shared_ptr<Journal> (*)(void*)> finder = nullptr;

}  // namespace

void Journal::set_finder(std::shared_ptr<Journal> (*find)(void*)) { finder = find; }

std::shared_ptr<Journal> Journal::current() {
  const auto find = finder.load(std::memory_order_relaxed);
  const auto hooks = find != nullptr ? at::SavedTensorDefaultHooks::get_hooks() : std::nullopt;
  return hooks ? find(hooks->first.ptr(&hooks->first.pyinterpreter())) : nullptr;
}

bool Journal::awaits_regions() {
  const std::shared_ptr<Journal> journal = current();
  if (!journal) {
    return false;
  }
  const BriefLock lock;
  return journal->next_.value_or(SIZE_MAX) < journal->entries_->size();
}

std::shared_ptr<Journal> Journal::reader() const {
  auto reader = std::make_shared<Journal>(*this);
  reader->next_ = 0;
  return reader;
}

void Journal::write(uint64_t region, std::shared_ptr<Route> route) {
  const BriefLock lock;
  entries_->emplace_back(region, std::move(route));
}

std::shared_ptr<Route> Journal::read(uint64_t region) {
  const BriefLock lock;
  if (!next_ || *next_ == entries_->size() || (*entries_)[*next_].first != region) {
    return nullptr;
  }
  return (*entries_)[(*next_)++].second;
}

// The forward of an autograd.Function, such as a checkpoint within a checkpoint, has both off.
bool is_recomputing() {
  const c10::AutogradState& modes = c10::AutogradState::get_tls_state();
  return torch::autograd::get_current_graph_task_id() != -1 &&
         (modes.get_grad_mode() || !modes.get_fw_grad_mode());
}

}  // namespace jitfuse
