#include "kernel/teams.h"

#include <algorithm>

#include "ir/simplify.h"
#include "schedule/passes.h"
#include "schedule/rounding.h"
#include "support/device_properties.h"

namespace jitfuse::kernel {

int64_t record_bytes(const Kernel& kernel, const std::vector<Name>& accumulators) {
  const auto field = [&](Name name) {
    return kernel[name].intake == Declaration::Intake::Long ? 8 : bytes(kernel[name].dtype);
  };
  int64_t alignment = 4;
  for (const Name name : accumulators) {
    alignment = std::max<int64_t>(alignment, field(name));
  }
  int64_t total = 0;
  for (const Name name : accumulators) {
    total += std::max<int64_t>(alignment,
                               int64_t{field(name)} * schedule::fields_of(kernel[name].reduction));
  }
  return total;
}

Name combine_in_block(Kernel& kernel, const std::vector<Name>& accumulators, const Team& team,
                      bool everyone, Block& block, const Size& step) {
  const int64_t records = team.reducers * team.stride > kWarp && team.reducers > 1
                              ? kernel.threads / std::max(team.stride, kWarp) * team.stride
                              : 0;
  const int64_t bytes =
      schedule::divide_up(record_bytes(kernel, accumulators) * records, kWidestAccess) *
      kWidestAccess;
  const Name scratch =
      kernel.allocate_shared("scratch", DType::U8, step == 0 ? bytes : 2 * bytes, block);
  Size& offset = std::get<Allocate>(block.back().get()).offset;
  offset = offset + bytes * remainder(step, 2);
  if (team.reducers > 1) {
    block.emplace_back(Combine{Combine::Over::Block, accumulators, team, scratch, everyone});
  }
  return scratch;
}

Name declare_workspace(Kernel& kernel, const Size& counter_bytes) {
  const Name workspace = kernel.declare("workspace", Declaration::Kind::Workspace, DType::U8);
  kernel.parameters.push_back({workspace});
  kernel.workspace_bytes = kernel.counter_bytes = counter_bytes;
  return workspace;
}

}  // namespace jitfuse::kernel
