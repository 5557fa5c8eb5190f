#include "kernel/lowering.h"

#include <algorithm>

#include "ir/simplify.h"
#include "support/text.h"

namespace jitfuse::kernel {

using ir::Size;
using Kind = Declaration::Kind;

namespace {

/// Moves the stores to aliased buffers to the end of their blocks, behind the loads of what they
/// overwrite.
void delay_aliased_stores(const Kernel& kernel, Block& block) {
  for (Statement& statement : block) {
    for (Block* inner : blocks_of(statement)) {
      delay_aliased_stores(kernel, *inner);
    }
  }
  std::stable_partition(block.begin(), block.end(), [&](const Statement& statement) {
    const auto* store = std::get_if<Store>(&statement);
    return store == nullptr || !kernel[store->memory].aliased;
  });
}

}  // namespace

Draft::Draft(const ir::Program& program, Kernel empty, ir::Guards& guards, ir::DType index_type,
             int threads)
    : program(program),
      guards(guards),
      kernel(std::move(empty)),
      evaluator(program, kernel, guards) {
  kernel.index_type = index_type;
  kernel.threads = threads;
  thread = Size::variable(kernel.declare(kThreadIndex, Kind::Builtin, ir::DType::U32), threads);
  block = Size::variable(kernel.declare(kBlockIndex, Kind::Builtin, ir::DType::U32), 0);
  if (index_type == ir::DType::U64) {
    block = define("block", block, 0, kernel.body);
    thread = define("thread", thread, threads, kernel.body);
  }
}

Size Draft::define(const std::string& stem, const Size& value, const Size& extent, Block& block) {
  if (!value.on_device()) {
    return value;
  }
  const Name name = kernel.declare(stem, Kind::Value, kernel.index_type);
  block.emplace_back(Define{name, value});
  return Size::variable(name, extent);
}

For Draft::loop(For::Over over, int count) {
  const char* stem = over == For::Over::Tiles ? "tile" : "lane";
  return {over, kernel.declare(stem, Kind::Value, kernel.index_type), count};
}

Size Draft::unique(const Size& value, std::optional<int64_t> minimum) {
  return Size::opaque(value, minimum, ++opaques);
}

Placement Draft::place(const ir::Shape& shape, const std::vector<std::vector<int>>& groups,
                       const std::vector<Size>& positions) {
  std::vector<Size> coordinates(shape.size());
  for (int group = 0; group < std::ssize(groups); ++group) {
    const std::vector<int>& axes = groups[group];
    const auto part = unravel(Size::variable(group, product(shape, axes)), shape, axes);
    for (const int axis : axes) {
      coordinates[axis] = part[axis];
    }
  }
  const auto place = [=](const Size& index) {
    return substitute(substitute(index, coordinates), positions);
  };
  return {place, place};
}

Kernel lower(const ir::Program& program, const schedule::Schedule& schedule, Kernel empty,
             ir::Guards& guards) {
  return std::visit(
      [&](const auto& loops) {
        Draft draft(program, std::move(empty), guards, schedule.index_type, loops.threads);
        lower(draft, loops);
        delay_aliased_stores(draft.kernel, draft.kernel.body);
        draft.evaluator.name_kernel();
        draft.kernel.comments.push_back(str("Schedule: ", schedule));
        return std::move(draft.kernel);
      },
      schedule.loops);
}

}  // namespace jitfuse::kernel
