#include "kernel/kernel.h"

#include <algorithm>

#include "ir/simplify.h"
#include "support/match.h"
#include "support/text.h"

namespace jitfuse::kernel {

Size swizzled_chunk(const Size& chunk, int per_line) {
  constexpr int kAcrossBanks = 8;
  const Size rotation = quotient(chunk, std::max(per_line, kAcrossBanks));
  return kAcrossBanks * quotient(chunk, kAcrossBanks) + remainder(chunk + rotation, kAcrossBanks);
}

Size group_chunk(const Size& chunk, int per_line, int lines) {
  constexpr int kSlab = 8;
  const Size line = quotient(chunk, per_line);
  const Size within = remainder(chunk, per_line);
  Size place = kSlab * (lines * quotient(within, kSlab) + line);
  for (int bit = 1; bit < kSlab; bit *= 2) {
    place = place + bit * remainder(quotient(within, bit) + quotient(line, bit), 2);
  }
  return place;
}

Name Kernel::declare(const std::string& stem, Declaration::Kind kind, DType dtype) {
  const bool exact = kind == Declaration::Kind::Builtin;
  declarations.push_back({exact ? stem : str(stem, "_", numbers_[stem]++), kind, dtype});
  return static_cast<Name>(declarations.size() - 1);
}

Name Kernel::rename_block_index(std::string spelling) {
  const auto builtin = std::ranges::find(declarations, kBlockIndex, &Declaration::spelling);
  *builtin = {std::move(spelling), Declaration::Kind::Value, index_type};
  return static_cast<Name>(builtin - declarations.begin());
}

Kernel Kernel::sibling() const {
  Kernel next;
  next.declarations = declarations;
  next.numbers_ = numbers_;
  return next;
}

Name Kernel::allocate_shared(const std::string& stem, DType dtype, const Size& count,
                             Block& block) {
  constexpr int kAlignment = 16;
  const Name name = declare(stem, Declaration::Kind::Shared, dtype);
  together = together == 0 ? 1 : together;
  block.emplace_back(Allocate{name, count.constant().value_or(0), shared_bytes});
  shared_bytes = shared_bytes + ceil_quotient(count * bytes(dtype), kAlignment) * kAlignment;
  return name;
}

DType Kernel::dtype(const Operand& operand) const {
  return match(
      operand, [&](Name name) { return declarations[name].dtype; },
      [](const Literal& literal) { return literal.dtype; });
}

std::vector<Size*> indices_of(Statement& statement) {
  using Indices = std::vector<Size*>;
  return match(
      statement.get(), [](Define& s) { return Indices{&s.index}; },
      [](Load& s) { return Indices{&s.index}; }, [](Store& s) { return Indices{&s.index}; },
      [](Atomic& s) { return Indices{&s.store.index}; },
      [](CountDown& s) { return Indices{&s.index}; },
      [](Transfer& s) {
        Indices all{&s.array_index, &s.index};
        for (auto& [left, right] : s.conditions) {
          all.insert(all.end(), {&left, &right});
        }
        return all;
      },
      [](CopyBox& s) {
        Indices all{&s.array_index, &s.barrier};
        std::ranges::for_each(s.corner, [&](Size& each) { all.push_back(&each); });
        return all;
      },
      [](Boxes& s) { return Indices{&s.barrier, &s.value}; },
      [](If& s) { return Indices{&s.left, &s.right}; },
      [](CheckIndex& s) { return Indices{&s.extent}; },
      [](Allocate& s) { return Indices{&s.offset}; }, [](Repeat& s) { return Indices{&s.count}; },
      [](Accumulate& s) { return Indices{&s.index, &s.left, &s.right}; },
      [](Combine& s) {
        return Indices{&s.team.part, &s.team.parts, &s.meeting.counter, &s.meeting.partials};
      },
      [](Broadcast& s) { return Indices{&s.team.parts, &s.meeting.partials}; },
      [](Collect& s) { return Indices{&s.team.parts, &s.meeting.partials}; },
      [](MultiplyTiles& s) {
        Indices all;
        std::ranges::transform(s.offsets, std::back_inserter(all),
                               [](Size& each) { return &each; });
        return all;
      },
      [](MultiplyResident& s) { return Indices{&s.step}; },
      [](Sync& s) { return Indices{&s.parts, &s.meeting.counter}; },
      [](auto& /*other*/) { return Indices{}; });
}

std::vector<Block*> blocks_of(Statement& statement) {
  using Blocks = std::vector<Block*>;
  return match(
      statement.get(), [](For& s) { return Blocks{&s.body}; },
      [](Repeat& s) { return Blocks{&s.body}; },
      [](If& s) { return Blocks{&s.then, &s.otherwise}; },
      [](auto& /*other*/) { return Blocks{}; });
}

}  // namespace jitfuse::kernel
