// The compiler's stages as text. Each function does nothing unless its stage is asked for.
#pragma once

#include "runtime/description.h"
#include "runtime/pipeline.h"
#include "runtime/target.h"

namespace jitfuse::runtime {

void dump_math(const ir::Program& plan);
void dump_segments(const Partition& whole);

/// Prints a kernel's CUDA source, completes its description, and dumps its stages. The order has an
/// edited source instead if there is one and that is asked for.
Order write_order(Built& built, Description& description, const ir::Guards& guards,
                  int architecture);

/// Whether anybody follows what `write_order` does, so that it must be called in order.
bool are_orders_watched();

/// `arguments` has a text for each parameter.
void dump_launch(const Launch& launch, const std::vector<std::string>& arguments,
                 std::span<const int64_t> symbols);

}  // namespace jitfuse::runtime
