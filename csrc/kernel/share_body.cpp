#include "kernel/share_body.h"

#include <algorithm>

#include "kernel/printer.h"
#include "support/text.h"

namespace jitfuse::kernel {
namespace {

std::string text_of_body(const Kernel& kernel) {
  return join(kernel.body, "", [&](const Statement& each) { return Listing{kernel, each, 0}; });
}

/// Adds a parameter of the same type as `model`, which gets what `passed` says.
Name add_parameter(Kernel& kernel, Declaration model, size_t part, Parameter passed) {
  model.spelling += str("_of_", part);
  passed.name = static_cast<Name>(kernel.declarations.size());
  kernel.declarations.push_back(std::move(model));
  return kernel.parameters.emplace_back(std::move(passed)).name;
}

}  // namespace

bool have_one_body(const Kernel& a, const Kernel& b) {
  return a.name == b.name && a.threads == b.threads && a.declarations == b.declarations &&
         std::ranges::equal(a.parameters, b.parameters, {}, &Parameter::name, &Parameter::name) &&
         text_of_body(a) == text_of_body(b);
}

Kernel share_body(std::span<const Kernel> parts) {
  Kernel whole = parts[0];
  whole.name += str("_times_", parts.size());
  const Name own_block = whole.rename_block_index("own_block");
  const Size block = Size::variable(whole.declare(kBlockIndex, Kind::Builtin, DType::U32), 0);
  const Name first = whole.declare("first_block", Kind::Value, whole.index_type);
  whole.parameters.push_back({first, -1, 0});

  Block choice;
  for (size_t part = 1; part < parts.size(); ++part) {
    const Name start = add_parameter(whole, whole[first], part, {.value = whole.blocks});
    Block own{Assign{first, start}};
    for (size_t at = 0; at < parts[part].parameters.size(); ++at) {
      const Parameter& passed = parts[part].parameters[at];
      if (passed.buffer >= 0 || passed.value != parts[0].parameters[at].value) {
        own.emplace_back(
            Assign{passed.name, add_parameter(whole, whole[passed.name], part, passed)});
      }
    }
    choice = {
        If{block, Size::variable(start, 0), std::move(choice), std::move(own), /*uniform=*/true}};
    whole.blocks = whole.blocks + parts[part].blocks;
  }
  choice.emplace_back(Define{own_block, block - Size::variable(first, 0)});
  whole.body.insert(whole.body.begin(), choice.begin(), choice.end());
  return whole;
}

}  // namespace jitfuse::kernel
