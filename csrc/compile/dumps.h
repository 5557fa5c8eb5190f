#pragma once

// The compiler's stages as text. Nothing is dumped unless its stage is asked for.

#include "compile/generated.h"

namespace jitfuse::compile {

void dump_math(const ir::Program& plan, const Settings& settings);
void dump_segments(const Partition& whole, const Settings& settings);

/// Puts the script's lines into the kernel's name, where profilers show them, and its comments.
void mention_lines(kernel::Kernel& kernel, const std::vector<OperatorCall>& operators);

/// Names a kernel that has its source, and dumps its stages. Its job gets an edited source instead
/// if there is one and that is asked for.
void label_and_dump(GeneratedKernel& generated, const Guards& guards, int architecture,
                    const Settings& settings);
/// Whether anybody reads what generating kernels says, so that they must be generated in order.
bool is_generation_logged(const Settings& settings);

/// `arguments` has a text for each parameter.
void dump_launch(const device::Launch& launch, const Description& kernel,
                 const std::vector<std::string>& arguments, std::span<const int64_t> symbols,
                 const Settings& settings);

}  // namespace jitfuse::compile
