#include "kernel/stage_rows.h"

#include <algorithm>

#include "ir/simplify.h"

namespace jitfuse::kernel {
namespace {

/// Equal loads, in the loops of different passes.
struct Family {
  const Repeat* steps = nullptr;
  const For* unrolled = nullptr;
  std::vector<Transfer*> loads;

  /// Its unrolled loop, with no body.
  For unrolled_loop() const {
    return unrolled != nullptr ? For{For::Over::Unroll, unrolled->index, unrolled->count} : For{};
  }
};

using Families = std::map<std::tuple<Name, Size, int>, Family>;

/// Loads in branches are left out: they may be out of bounds elsewhere.
void collect(const Kernel& kernel, Block& block, const Repeat& steps, const For* unrolled,
             Families& families) {
  constexpr int kNarrowestCopy = 4;
  for (Statement& statement : block) {
    if (auto* loop = std::get_if<For>(&statement);
        loop != nullptr && loop->over == For::Over::Unroll) {
      collect(kernel, loop->body, steps, loop, families);
    }
    auto* load = std::get_if<Transfer>(&statement);
    if (load != nullptr && kernel[load->memory].kind == Declaration::Kind::Input &&
        load->count * bytes(kernel[load->memory].dtype) >= kNarrowestCopy &&
        load->index.mentions(*Size::variable(steps.index, 0).atom())) {
      Family& family = families[{load->memory, load->index, load->count}];
      family.steps = &steps;
      family.unrolled = unrolled;
      family.loads.push_back(load);
    }
  }
}

Statement for_each(For unrolled, Transfer copy) {
  if (unrolled.count == 1) {
    return copy;
  }
  unrolled.body.emplace_back(std::move(copy));
  return unrolled;
}

bool is_repeat(const Statement& statement) { return std::holds_alternative<Repeat>(statement); }

/// Whether `index` needs nothing that the body of its loop computes.
bool is_known_early(const Size& index, const Family& family, const Block& before) {
  return !index.mentions([&](const ir::Atom& atom) {
    const auto defines = [&](const Statement& statement) {
      const auto* define = std::get_if<Define>(&statement);
      return define != nullptr && define->result == atom->id;
    };
    constexpr Name kBuiltins = 2;
    return atom->kind == ir::Atom::Kind::Variable && atom->id >= kBuiltins &&
           atom->id != family.steps->index && atom->id != family.unrolled_loop().index &&
           std::ranges::none_of(before, defines);
  });
}

}  // namespace

Kernel stage_rows(Kernel kernel, int64_t shared_bytes, Guards& guards) {
  Families families;
  for (Statement& statement : kernel.body) {
    if (auto* steps = std::get_if<Repeat>(&statement)) {
      collect(kernel, steps->body, *steps, nullptr, families);
    }
  }
  const Size thread = Size::variable(0, kernel.threads);
  Block prologue;
  for (auto& [key, family] : families) {
    const auto& [memory, index, count] = key;
    const DType dtype = kernel[memory].dtype;
    const For unrolled = family.unrolled_loop();
    const Size elements = family.steps->count * unrolled.count * kernel.threads * count;
    if (family.loads.size() < 2 ||
        guards.less(shared_bytes, kernel.shared_bytes + elements * bytes(dtype))) {
      continue;
    }
    const Name row = kernel.allocate_shared("staged", dtype, elements, prologue);
    const Size turn = unrolled.count * Size::variable(family.steps->index, 0) + unrolled.variable();
    const Size own = count * (kernel.threads * turn + thread);
    prologue.emplace_back(Repeat{family.steps->index,
                                 family.steps->count,
                                 {for_each(unrolled, {row, own, memory, index, count})}});
    for (Transfer* load : family.loads) {
      load->memory = row;
      load->index = own;
    }
  }
  if (!prologue.empty()) {
    Block& body = kernel.body;
    body.insert(std::ranges::find_if(body, is_repeat), Sync{Sync::With::Transfers});
    body.insert(std::ranges::find_if(
                    body, [](const Statement& s) { return !std::holds_alternative<Define>(s); }),
                prologue.begin(), prologue.end());
  }
  return kernel;
}

Kernel load_ahead(Kernel kernel, int64_t shared_bytes) {
  Block& body = kernel.body;
  const auto loop = std::ranges::find_if(body, is_repeat);
  Repeat& steps = std::get<Repeat>(loop->get());
  Families families;
  collect(kernel, steps.body, steps, nullptr, families);

  const Size thread = Size::variable(0, kernel.threads);
  const Size step = Size::variable(steps.index, 0);
  Block prologue;
  Block first;
  If next{step + 1, steps.count, {}, {}, /*uniform=*/true};
  for (auto& [key, family] : families) {
    const auto& [memory, index, count] = key;
    const DType dtype = kernel[memory].dtype;
    const For unrolled = family.unrolled_loop();
    const int64_t elements = int64_t{2} * unrolled.count * kernel.threads * count;
    if (!is_known_early(index, family, body) ||
        kernel.shared_bytes.constant().value() + elements * bytes(dtype) > shared_bytes) {
      continue;
    }
    const Name ring = kernel.allocate_shared("ahead", dtype, elements, prologue);
    const Size turn = unrolled.count * remainder(step, 2) + unrolled.variable();
    const Size own = count * (kernel.threads * turn + thread);
    for (const auto& [block, when] :
         {std::pair(&first, Size(0)), std::pair(&next.then, step + 1)}) {
      const std::map<int, Size> at{{steps.index, when}};
      block->push_back(
          for_each(unrolled, {ring, substitute(own, at), memory, substitute(index, at), count}));
    }
    for (Transfer* load : family.loads) {
      load->memory = ring;
      load->index = own;
    }
  }
  if (!prologue.empty()) {
    const Sync wait{.with = Sync::With::Transfers, .pending = 1};
    steps.body.insert(steps.body.begin(), {std::move(next), wait});
    prologue.insert(prologue.end(), first.begin(), first.end());
    prologue.emplace_back(wait);
    body.insert(loop, prologue.begin(), prologue.end());
  }
  return kernel;
}

}  // namespace jitfuse::kernel
