#include "kernel/stage_rows.h"

#include <algorithm>

namespace jitfuse::kernel {
namespace {

using ir::Size;

/// Equal loads, in the loops of different passes.
struct Family {
  const Repeat* steps = nullptr;
  const For* tiles = nullptr;
  std::vector<Transfer*> loads;
};

using Families = std::map<std::tuple<Name, Size, int>, Family>;

/// Loads in branches are left out: they may be out of bounds elsewhere.
void collect(const Kernel& kernel, Block& block, const Repeat& steps, const For* tiles,
             Families& families) {
  constexpr int kNarrowestCopy = 4;
  for (Statement& statement : block) {
    if (auto* loop = std::get_if<For>(&statement);
        loop != nullptr && loop->over == For::Over::Tiles) {
      collect(kernel, loop->body, steps, loop, families);
    }
    auto* load = std::get_if<Transfer>(&statement);
    if (load != nullptr && kernel[load->memory].kind == Declaration::Kind::Input &&
        load->count * bytes(kernel[load->memory].dtype) >= kNarrowestCopy &&
        load->index.mentions(*Size::variable(steps.index, 0).atom())) {
      Family& family = families[{load->memory, load->index, load->count}];
      family.steps = &steps;
      family.tiles = tiles;
      family.loads.push_back(load);
    }
  }
}

}  // namespace

Kernel stage_rows(Kernel kernel, int64_t shared_bytes, ir::Guards& guards) {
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
    const ir::DType dtype = kernel[memory].dtype;
    const For tiles = family.tiles != nullptr
                          ? For{For::Over::Tiles, family.tiles->index, family.tiles->count}
                          : For{};
    const Size elements = family.steps->count * tiles.count * kernel.threads * count;
    if (family.loads.size() < 2 ||
        guards.less(shared_bytes, kernel.shared_bytes + elements * bytes(dtype))) {
      continue;
    }
    const Name row = kernel.allocate_shared("staged", dtype, elements, prologue);
    const Size tile = tiles.count * Size::variable(family.steps->index, 0) + tiles.variable();
    const Size own = count * (kernel.threads * tile + thread);
    Block copy{Transfer{row, own, memory, index, count}};
    if (tiles.count > 1) {
      copy = {For{tiles.over, tiles.index, tiles.count, std::move(copy)}};
    }
    prologue.emplace_back(Repeat{family.steps->index, family.steps->count, std::move(copy)});
    for (Transfer* load : family.loads) {
      load->memory = row;
      load->index = own;
    }
  }
  if (!prologue.empty()) {
    Block& body = kernel.body;
    body.insert(std::find_if(body.begin(), body.end(),
                             [](const Statement& s) { return std::holds_alternative<Repeat>(s); }),
                Sync{Sync::With::Transfers});
    body.insert(std::find_if(body.begin(), body.end(),
                             [](const Statement& s) { return !std::holds_alternative<Define>(s); }),
                prologue.begin(), prologue.end());
  }
  return kernel;
}

}  // namespace jitfuse::kernel
