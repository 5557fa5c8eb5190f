#include "lowering/lowering.h"

#include <algorithm>

#include "ir/simplify.h"
#include "support/text.h"

namespace jitfuse::kernel {
namespace {

/// Moves stores to aliased buffers to the end of their blocks, behind loads of what they overwrite.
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

KernelBuilder::KernelBuilder(const ir::Program& program, Kernel empty, Guards& guards,
                             DType index_type, int threads)
    : program(program),
      guards(guards),
      kernel(std::move(empty)),
      evaluator(program, kernel, guards) {
  kernel.index_type = index_type;
  kernel.threads = threads;
  thread = Size::variable(kernel.declare(kThreadIndex, Kind::Builtin, DType::U32), threads);
  block = Size::variable(kernel.declare(kBlockIndex, Kind::Builtin, DType::U32), 0);
  if (index_type == DType::U64) {
    block = define("block", block, 0, kernel.body);
    thread = define("thread", thread, threads, kernel.body);
  }
}

Size KernelBuilder::define(const std::string& stem, const Size& value, const Size& extent,
                           Block& block) {
  if (!value.on_device()) {
    return value;
  }
  const Name name = kernel.declare(stem, Kind::Value, kernel.index_type);
  block.emplace_back(Define{name, value});
  return Size::variable(name, extent);
}

For KernelBuilder::loop(For::Over over, int count) {
  const char* stem = over == For::Over::Unroll ? "unroll" : "component";
  return {over, kernel.declare(stem, Kind::Value, kernel.index_type), count};
}

Size KernelBuilder::unique(const Size& value, std::optional<int64_t> minimum) {
  return Size::opaque(value, minimum, ++opaques);
}

Placement KernelBuilder::place(const Shape& shape, const std::vector<std::vector<int>>& groups,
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
             Guards& guards) {
  return std::visit(
      [&](const auto& loops) {
        KernelBuilder builder(program, std::move(empty), guards, schedule.index_type,
                              loops.threads);
        write_loops(builder, loops);
        delay_aliased_stores(builder.kernel, builder.kernel.body);
        builder.evaluator.name_kernel();
        builder.kernel.comments.push_back(str("Schedule: ", schedule));
        return std::move(builder.kernel);
      },
      schedule.loops);
}

}  // namespace jitfuse::kernel
