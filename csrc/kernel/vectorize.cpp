#include "kernel/vectorize.h"

#include <algorithm>

#include "kernel/vector_split.h"
#include "support/device_properties.h"
#include "support/match.h"

namespace jitfuse::kernel {
namespace {

/// Elements further apart than this share no array.
constexpr int64_t kWidestGap = 64;

/// A load or a store in a vector loop, at `base + shift + step`.
struct Access {
  Name* memory;
  Size* index;
  int64_t shift;
  VectorSplit split;

  int64_t least() const { return shift + *std::ranges::min_element(split.offsets); }
};

/// Accesses to nearby elements of one buffer, which go through one array.
struct Window {
  Name memory = 0;
  Size base;
  std::set<int64_t> elements;
  std::vector<Access> accesses;
  bool adds = false;

  int64_t first() const { return *elements.begin(); }
  int64_t span() const { return *elements.rbegin() - first() + 1; }
};

void append(Block& block, Block more) {
  block.insert(block.end(), std::make_move_iterator(more.begin()),
               std::make_move_iterator(more.end()));
}

/// A loop of one step is just its body.
void append(Block& block, For loop) {
  if (loop.count == 1) {
    append(block, std::move(loop.body));
  } else if (!loop.body.empty()) {
    block.emplace_back(std::move(loop));
  }
}

/// Moves what all components of `loop` compute alike in front of it, and says which names that
/// defines. An index that they share is then checked once, and the accesses behind it can be wide.
std::set<Name> hoist_shared_work(const Kernel& kernel, For& loop, Block& preheader) {
  std::set<Name> varying{loop.index};
  std::set<Name> hoisted;
  const auto is_shared = [&](const Operand& operand) {
    return !std::holds_alternative<Name>(operand) || !varying.contains(std::get<Name>(operand));
  };
  const auto is_fixed = [&](const Size& index) {
    return !index.mentions([&](const ir::Atom& atom) {
      return atom->kind == ir::Atom::Kind::Variable && varying.contains(atom->id);
    });
  };
  std::set<Name> written;
  for (const Statement& statement : loop.body) {
    if (const auto* store = std::get_if<Store>(&statement)) {
      written.insert(store->memory);
    }
  }
  using Verdict = std::pair<Name, bool>;
  Block kept;
  for (Statement& statement : loop.body) {
    const auto [result, moves] = match(
        statement.get(),
        [&](Compute& s) { return Verdict{s.result, std::ranges::all_of(s.operands, is_shared)}; },
        [&](Define& s) { return Verdict{s.result, is_fixed(s.index)}; },
        [&](CheckIndex& s) { return Verdict{s.result, is_shared(s.value)}; },
        [&](Load& s) {
          const Kind kind = kernel[s.memory].kind;
          const bool stays =
              kind == Kind::Input || (kind == Kind::Array && !written.contains(s.memory));
          return Verdict{s.result, stays && is_fixed(s.index)};
        },
        [&](Allocate& s) { return Verdict{s.result, false}; },
        [&](CountDown& s) { return Verdict{s.result, false}; },
        [&](auto& /*other*/) { return Verdict{loop.index, false}; });
    (moves ? hoisted : varying).insert(result);
    (moves ? preheader : kept).push_back(std::move(statement));
  }
  loop.body = std::move(kept);
  return hoisted;
}

/// A check is a branch, behind which a load would have to wait for the index. So the first few that
/// need no checked index go in front of them all.
void load_before_checks(const Kernel& kernel, Block& block) {
  constexpr int kMostMoved = 6;  // each holds a register meanwhile
  auto first = std::ranges::find_if(
      block, [](const Statement& s) { return std::holds_alternative<CheckIndex>(s); });
  std::set<Name> later;
  const auto is_later = [&](const ir::Atom& atom) {
    return atom->kind == ir::Atom::Kind::Variable && later.contains(atom->id);
  };
  int moved = 0;
  for (auto at = first; at != block.end() && moved < kMostMoved; ++at) {
    const auto* load = std::get_if<Load>(&*at);
    if (load != nullptr && kernel[load->memory].kind == Kind::Input &&
        !kernel[load->memory].aliased && !load->index.mentions(is_later)) {
      first = std::rotate(first, at, at + 1);
      ++moved;
    } else if (const auto* check = std::get_if<CheckIndex>(&*at)) {
      later.insert(check->result);
    } else if (const auto* define = std::get_if<Define>(&*at)) {
      later.insert(define->result);
    } else if (load == nullptr && !std::holds_alternative<Compute>(*at) &&
               !std::holds_alternative<Allocate>(*at) && !std::holds_alternative<Transfer>(*at)) {
      break;
    }
  }
}

class Vectorizer {
 public:
  Vectorizer(Kernel& kernel, const std::vector<ir::Buffer>& buffers, Guards& guards)
      : kernel_(kernel), guards_(guards) {
    for (const Parameter& parameter : kernel.parameters) {
      if (parameter.buffer >= 0) {
        addresses_[parameter.name] = buffers[parameter.buffer].address;
      }
    }
  }

  /// Inside the loop `unrolled`, loads go to `unrolled->body` and their arrays to `arrays`.
  Block run(Block block, For* unrolled = nullptr, Block* arrays = nullptr) {
    Block result;
    for (Statement& statement : block) {
      For* loop = std::get_if<For>(&statement);
      if (loop == nullptr) {
        for (Block* inner : blocks_of(statement)) {
          *inner = run(std::move(*inner));
        }
        result.push_back(std::move(statement));
      } else if (loop->over == For::Over::Unroll) {
        For loads{loop->over, loop->index, loop->count, {}};
        loop->body = run(std::move(loop->body), &loads, &result);
        append(result, std::move(loads));
        append(result, std::move(*loop));
      } else {
        vectorize(std::move(*loop), result, unrolled, arrays);
      }
    }
    load_before_checks(kernel_, result);
    return result;
  }

 private:
  void vectorize(For loop, Block& block, For* unrolled, Block* arrays) {
    linearize(loop.body, loop.variable());
    const bool indexes = std::ranges::any_of(
        loop.body, [](const Statement& s) { return std::holds_alternative<CheckIndex>(s); });
    const std::set<Name> hoisted =
        indexes && loop.count > 1 ? hoist_shared_work(kernel_, loop, block) : std::set<Name>();
    const auto is_hoisted = [&](const ir::Atom& atom) {
      return atom->kind == ir::Atom::Kind::Variable && hoisted.contains(atom->id);
    };
    Block stores;
    for (const Window& window : find_windows(loop)) {
      const Declaration memory = kernel_[window.memory];
      const bool loads = memory.kind == Kind::Input;
      const bool indexed = window.base.mentions(is_hoisted);
      const bool early = loads && unrolled != nullptr && !indexed;
      const Name array =
          kernel_.declare(loads ? "loaded" : "result", Kind::Array, compute_type(memory.dtype));
      const Size origin = (early ? unrolled->variable() * window.span() : 0) - window.first();
      (early ? *arrays : block)
          .emplace_back(Allocate{array, window.span() * (early ? unrolled->count : 1)});
      Block& loads_block = early ? unrolled->body : block;
      if (!indexed && !window.adds && is_run_across_warp(window, loop)) {
        stage(window, array, origin, loads ? loads_block : stores);
      } else {
        transfer(window, array, origin, loads ? loads_block : stores);
      }
      for (const Access& access : window.accesses) {
        *access.memory = array;
        *access.index = origin + access.shift + access.split.step;
      }
    }
    append(block, std::move(loop));
    append(block, std::move(stores));
  }

  /// Such as the second row of a graph's edges, whose alignment changes with their number. Wide
  /// accesses gain little on 8-byte elements, and each alignment would need its own kernel.
  bool is_row_of_indices(const Window& window) const {
    const Declaration& memory = kernel_[window.memory];
    return memory.kind == Kind::Input && memory.dtype == DType::I64 &&
           std::ranges::any_of(window.base.terms(), [](const ir::Term& term) {
             return !term.on_device() && !term.factors.empty();
           });
  }

  /// Whether each thread moves several wide accesses' worth, right behind its neighbour's. The
  /// cache makes up for the gaps between a few loads, but not for those between stores.
  bool is_run_across_warp(const Window& window, const For& loop) {
    constexpr int64_t kMostStaged = 40 << 10;
    const Declaration& memory = kernel_[window.memory];
    const int size = bytes(memory.dtype);
    const int64_t run = window.span() * size;
    const ir::Atom* thread = loop.across_warp.atom();
    return thread != nullptr &&
           run > int64_t{memory.kind == Kind::Output ? 1 : 3} * kWidestAccess &&
           run % kWidestAccess == 0 && std::ssize(window.elements) == window.span() &&
           !(window.base - window.span() * loop.across_warp).mentions(*thread) &&
           *kernel_.shared_bytes.constant() + kernel_.threads * (run + kWidestAccess) <=
               kMostStaged &&
           guards_.divisible(addresses_.at(window.memory) + size * (window.base + window.first()),
                             kWidestAccess);
  }

  /// Each thread's share of the shared array is an odd number of accesses, which spreads the banks.
  void stage(const Window& window, Name array, const Size& origin, Block& block) {
    const int64_t accesses = window.span() * bytes(kernel_[window.memory].dtype) / kWidestAccess;
    const Name staging =
        kernel_.allocate_shared("staging", DType::U32, kernel_.threads * (accesses | 1) * 4, block);
    block.emplace_back(Transfer{array, origin + window.first(), window.memory,
                                window.base + window.first(), static_cast<int>(window.span()),
                                staging});
  }

  /// Simplifies every index in `block` by what the components have in common.
  void linearize(Block& block, const Size& component) {
    for (Statement& statement : block) {
      for (Size* index : indices_of(statement)) {
        const VectorSplit split = split_vector(*index, component, guards_);
        *index = split.base + split.step;
      }
      for (Block* inner : blocks_of(statement)) {
        linearize(*inner, component);
      }
    }
  }

  /// If the components add to consecutive floats, the statement becomes a store for the window that
  /// does it. One by one, each of a warp's additions would go to all the sectors that it covers.
  std::optional<Window> take_addition(Statement& statement, const For& loop) {
    const Atomic atomic = std::get<Atomic>(statement);
    const VectorSplit split = split_vector(atomic.store.index, loop.variable(), guards_);
    if (atomic.put != Op::PutSum || kernel_[atomic.store.memory].dtype != DType::F32 ||
        loop.count % 4 != 0 || split.step != loop.variable()) {
      return std::nullopt;
    }
    Store& store = statement.emplace<Store>(atomic.store);
    return Window{store.memory,
                  split.base,
                  {split.offsets.begin(), split.offsets.end()},
                  {{&store.memory, &store.index, 0, split}},
                  /*adds=*/true};
  }

  std::vector<Window> find_windows(For& loop) {
    std::map<std::pair<Name, Size>, std::vector<Access>> families;
    std::set<int> checked;
    const auto is_checked = [&](const ir::Atom& atom) {
      return atom->kind == ir::Atom::Kind::Variable && checked.contains(atom->id);
    };
    std::vector<Window> windows;
    for (Statement& statement : loop.body) {
      if (const auto* check = std::get_if<CheckIndex>(&statement)) {
        checked.insert(check->result);
      }
      if (const auto* atomic = std::get_if<Atomic>(&statement);
          atomic != nullptr && !atomic->store.index.mentions(is_checked)) {
        if (auto window = take_addition(statement, loop)) {
          windows.push_back(std::move(*window));
        }
        continue;
      }
      Access access{};
      if (auto* load = std::get_if<Load>(&statement)) {
        access = {&load->memory, &load->index};
      } else if (auto* store = std::get_if<Store>(&statement)) {
        access = {&store->memory, &store->index};
      }
      if (access.memory == nullptr || !addresses_.contains(*access.memory) ||
          access.index->mentions(is_checked)) {
        continue;
      }
      access.split = split_vector(*access.index, loop.variable(), guards_);
      access.shift = access.split.base.constant_term();
      const auto& offsets = access.split.offsets;
      if (!offsets.empty() &&
          std::abs(offsets.back() - offsets.front()) <= kWidestGap * loop.count) {
        families[{*access.memory, access.split.base - access.shift}].push_back(access);
      }
    }
    for (auto& [key, accesses] : families) {
      std::ranges::stable_sort(
          accesses, [](const Access& a, const Access& b) { return a.least() < b.least(); });
      const size_t older = windows.size();
      for (const Access& access : accesses) {
        if (windows.size() == older ||
            access.least() > *windows.back().elements.rbegin() + kWidestGap) {
          windows.push_back({key.first, key.second, {}, {}});
        }
        windows.back().accesses.push_back(access);
        for (const int64_t offset : access.split.offsets) {
          windows.back().elements.insert(access.shift + offset);
        }
      }
    }
    return windows;
  }

  /// Covers the window's elements from the left, each time with the widest access that will do.
  void transfer(const Window& window, Name array, const Size& origin, Block& block) {
    const Declaration memory = kernel_[window.memory];
    const int size = bytes(memory.dtype);
    int64_t covered = window.first();
    for (const int64_t element : window.elements) {
      if (element < covered) {
        continue;
      }
      const auto start = [&](int count) { return element - ir::floor_remainder(element, count); };
      const auto will_do = [&](int count) {
        // A load may take along what lies between the elements, which is inside the buffer too.
        const auto wanted = std::distance(window.elements.find(element),
                                          window.elements.lower_bound(start(count) + count));
        return start(count) >= covered && start(count) + count <= window.first() + window.span() &&
               wanted >= (memory.kind == Kind::Input ? 2 : count) && !is_row_of_indices(window) &&
               guards_.divisible(addresses_.at(window.memory) + size * window.base,
                                 int64_t{size} * count);
      };
      int count = kWidestAccess / size;
      while (count > 1 && !will_do(count)) {
        count /= 2;
      }
      block.emplace_back(Transfer{array, origin + start(count), window.memory,
                                  window.base + start(count), count, std::nullopt, window.adds});
      covered = start(count) + count;
    }
  }

  Kernel& kernel_;
  Guards& guards_;
  std::map<Name, Size> addresses_;
};

}  // namespace

Kernel vectorize(Kernel kernel, const std::vector<ir::Buffer>& buffers, Guards& guards) {
  kernel.body = Vectorizer(kernel, buffers, guards).run(std::move(kernel.body));
  return kernel;
}

}  // namespace jitfuse::kernel
