#include "kernel/bank_conflicts.h"

#include <algorithm>
#include <bitset>
#include <set>

#include "kernel/printer.h"
#include "kernel/teams.h"
#include "support/text.h"

namespace jitfuse::kernel {
namespace {

using Lanes = std::array<int64_t, kWarp>;
using Mask = std::bitset<kWarp>;
/// The byte that a thread accesses, or nothing if it takes no part.
using Address = std::function<std::optional<int64_t>(int thread)>;

constexpr int kBanks = 32;
constexpr int kWord = 4;

/// The twin of `Panel::at` in codegen/device/matmul.cuh, in bytes.
int64_t in_panel(const schedule::Tile& tile, int side, int size, int outer, int term) {
  const int each = kWidestAccess / size;
  const bool along = tile.k_major[side];
  const int per_line = (along ? tile.k : side == 0 ? tile.rows : tile.columns) / each;
  const int within = along ? term : outer;
  const int chunk = (along ? outer : term) * per_line + within / each;
  return swizzled_chunk(chunk, per_line).constant_term() * kWidestAccess +
         int64_t{within % each} * size;
}

class Simulation {
 public:
  Simulation(const Kernel& kernel, std::span<const int64_t> symbols)
      : kernel_(kernel), values_(kernel.declarations.size()), starts_(kernel.declarations.size()) {
    for (const Parameter& parameter : kernel.parameters) {
      values_[parameter.name].fill(ir::evaluate(parameter.value, symbols));
    }
  }

  std::vector<SharedAccess> run() {
    for (first_ = 0; first_ < kernel_.threads; first_ += kWarp) {
      for (Name name = 0; name < std::ssize(values_); ++name) {
        for (int lane = 0; lane < kWarp && kernel_[name].spelling == kThreadIndex; ++lane) {
          values_[name][lane] = first_ + lane;
        }
      }
      run(kernel_.body, Mask().set());
    }
    return std::move(found_);
  }

 private:
  int64_t value(const Size& index, int lane) const {
    int64_t sum = 0;
    for (const ir::Term& term : index.terms()) {
      int64_t product = term.coefficient;
      for (const ir::Atom& factor : term.factors) {
        product = ir::wrapping_multiply(product, value(factor, lane));
      }
      sum = ir::wrapping_add(sum, product);
    }
    return kernel_.index_type == DType::U32 ? static_cast<uint32_t>(sum) : sum;
  }

  int64_t value(const ir::Atom& atom, int lane) const {
    if (atom->kind == ir::Atom::Kind::Variable) {
      return values_[atom->id][lane];
    }
    const int64_t a = value(atom->operand, lane);
    const int64_t b = value(atom->bound, lane);
    return atom->kind == ir::Atom::Kind::Minimum    ? std::min(a, b)
           : atom->kind == ir::Atom::Kind::Quotient ? ir::floor_quotient(a, b)
                                                    : ir::floor_remainder(a, b);
  }

  void run(const Block& block, Mask active) {
    for (const Statement& statement : block) {
      statement_ = &statement;
      active_ = active;
      std::visit([&](const auto& s) { run(s); }, statement.get());
    }
  }

  void loop(Name index, int64_t count, const Block& body) {
    const Mask active = active_;
    for (int64_t step = 0; step < count; ++step) {
      values_[index].fill(step);
      run(body, active);
    }
  }

  template <class Other>
  void run(const Other& /*statement*/) {}

  void run(const Define& s) {
    for (int lane = 0; lane < kWarp; ++lane) {
      values_[s.result][lane] = value(s.index, lane);
    }
  }

  void run(const Allocate& s) { starts_[s.result] = value(s.offset, 0); }
  void run(const For& s) { loop(s.index, s.count, s.body); }

  void run(const Repeat& s) {
    constexpr int64_t kSteps = 8;  // enough to fill any ring of stages
    loop(s.index, std::min(value(s.count, 0), kSteps), s.body);
  }

  /// A branch on the block alone may hold another part of the grid, so both of its sides run.
  void run(const If& s) {
    const Mask active = active_;
    Mask taken;
    for (int lane = 0; lane < kWarp; ++lane) {
      taken[lane] = value(s.left, lane) < value(s.right, lane);
    }
    run(s.then, s.uniform ? active : active & taken);
    run(s.otherwise, s.uniform ? active : active & ~taken);
  }

  void run(const Load& s) { element(s.memory, s.index, 1, /*writes=*/false); }
  void run(const Store& s) { element(s.memory, s.index, 1, /*writes=*/true); }

  void run(const Transfer& s) {
    element(s.memory, s.index, s.count, /*writes=*/false);
    element(s.array, s.array_index, s.count, /*writes=*/true);
    if (!s.staging) {
      return;
    }
    const int accesses = s.count * bytes(kernel_[s.memory].dtype) / kWidestAccess;
    const int pitch = accesses | 1;
    const bool loads = kernel_[s.memory].kind == Kind::Input;
    for (int at = 0; at < accesses; ++at) {
      note(*s.staging, loads, kWidestAccess, [&](int thread) {
        const int access = at * kWarp + thread % kWarp;
        return kWidestAccess * ((first_ + access / accesses) * pitch + access % accesses);
      });
      note(*s.staging, !loads, kWidestAccess,
           [&](int thread) { return kWidestAccess * (thread * pitch + at); });
    }
  }

  void run(const Combine& s) {
    const int width = std::max(s.team.stride, kWarp);
    const int span = s.team.reducers * s.team.stride;
    if (s.over != Combine::Over::Block || span <= width) {
      return;
    }
    const int64_t record = record_bytes(kernel_, s.accumulators);
    const int field = std::max(kWord, bytes(kernel_[s.accumulators[0]].dtype));
    note(s.scratch, /*writes=*/true, field, [&](int thread) {
      return thread % width < s.team.stride
                 ? std::optional(record * (thread / width * s.team.stride + thread % s.team.stride))
                 : std::nullopt;
    });
    note(s.scratch, /*writes=*/false, field, [&](int thread) {
      return record * (thread / span * (span / width) * s.team.stride + thread % s.team.stride);
    });
  }

  void run(const MultiplyTiles& s) {
    const bool plain = s.tile.cores == schedule::Tile::Cores::Plain;
    for (int side = 0; side < 2 && !s.tile.by_warpgroups && !s.tile.is_layer(); ++side) {
      const int size = bytes(kernel_[s.operands[side]].dtype);
      const int each = kWidestAccess / size;
      const bool along = s.tile.k_major[side];
      const bool by_element = !plain && (size > kWord || (!along && size == kWord));
      note(s.operands[side], /*writes=*/false, by_element ? size : kWidestAccess, [&](int thread) {
        const int lane = thread % kWarp;
        const int across = s.tile.columns / 4;
        const int group = side == 0 ? thread / across % (s.tile.rows / 4) : thread % across;
        const auto [outer, term] =
            plain        ? std::pair(along ? group : 4 * group, thread / s.tile.team() * each)
            : by_element ? std::pair(lane / 4, lane % 4)
            : along      ? std::pair(lane % 16, lane / 16 * each)
                         : std::pair(lane & 8, lane / 16 * 8 + lane % 8);
        return in_panel(s.tile, side, size, outer, term);
      });
    }
  }

  void run(const TotalTile& s) {
    const schedule::Tile& tile = s.tile;
    const int size = bytes(kernel_[s.totals].dtype);
    const bool plain = tile.cores == schedule::Tile::Cores::Plain && !tile.by_warpgroups;
    note(s.totals, /*writes=*/true, plain || tile.totals_by_column ? size : 2 * size,
         [&](int thread) {
           const int across = tile.columns / 4;
           const int row = plain ? thread / across % (tile.rows / 4) * (tile.k_major[0] ? 1 : 4) +
                                       thread / tile.team() * tile.rows
                                 : thread % kWarp / 4;
           const int column = plain ? thread % across * (tile.k_major[1] ? 1 : 4) : thread % 4 * 2;
           return size * (row * tile.pitches()[0] + column * tile.pitches()[1]);
         });
  }

  void element(Name memory, const Size& index, int count, bool writes) {
    if (kernel_[memory].kind == Kind::Shared) {
      const int size = bytes(kernel_[memory].dtype);
      note(memory, writes, size * count,
           [&](int thread) { return size * value(index, thread % kWarp); });
    }
  }

  void note(Name buffer, bool writes, int size, const Address& address) {
    if (active_.none()) {
      return;
    }
    const auto [place, fresh] = numbers_.try_emplace({statement_, buffer, writes}, found_.size());
    if (fresh) {
      found_.push_back({buffer, writes, size, 1, to_string(kernel_, *statement_)});
    }
    const int words = std::max(size / kWord, 1);
    for (int start = 0; start < kWarp; start += kWarp / words) {
      std::array<std::set<int64_t>, kBanks> banks;
      for (int lane = start; lane < start + kWarp / words; ++lane) {
        const auto byte = active_[lane] ? address(first_ + lane) : std::nullopt;
        for (int word = 0; byte && word < words; ++word) {
          const int64_t at = (starts_[buffer] + *byte) / kWord + word;
          std::set<int64_t>& bank = banks[ir::floor_remainder(at, kBanks)];
          bank.insert(at);
          int& ways = found_[place->second].ways;
          ways = std::max(ways, static_cast<int>(bank.size()));
        }
      }
    }
  }

  const Kernel& kernel_;
  std::vector<Lanes> values_;  ///< what depends on data stays 0
  std::vector<int64_t> starts_;
  int first_ = 0;  ///< thread of the warp
  Mask active_;
  const Statement* statement_ = nullptr;
  std::map<std::tuple<const Statement*, Name, bool>, size_t> numbers_;
  std::vector<SharedAccess> found_;
};

}  // namespace

std::vector<SharedAccess> find_bank_conflicts(const Kernel& kernel,
                                              std::span<const int64_t> symbols) {
  return kernel.shared_bytes == 0 ? std::vector<SharedAccess>() : Simulation(kernel, symbols).run();
}

std::string to_string(const Kernel& kernel, const std::vector<SharedAccess>& accesses) {
  std::map<Name, std::string> buffers;
  for (const SharedAccess& each : accesses) {
    buffers[each.buffer] +=
        str("  ", each.writes ? "write" : "read", " of ", each.bytes,
            " bytes: ", each.ways == 1 ? "no conflict" : str(each.ways, " ways"), "    ",
            each.statement, '\n');
  }
  return buffers.empty() ? "no access to shared memory" : join(buffers, "", [&](const auto& each) {
    return to_string(kernel, each.first) + ":\n" + each.second;
  });
}

}  // namespace jitfuse::kernel
