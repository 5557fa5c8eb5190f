// When a kernel may overwrite memory that it reads.
#pragma once

#include "fusion/tasks.h"
#include "schedule/domain.h"

namespace jitfuse::fusion {

using ir::Region;

/// What a task reads of the regions that the program overwrites: each offset, in terms of the axes
/// of its value, or of its operand if it is a reduction.
using Reads = std::map<Region, std::set<Size>>;

Reads reads_of(const ir::Graph& graph, const Agenda& agenda, const Task& task,
               const std::set<Region>& overwritten);

/// Whether, in a kernel with both tasks, an element that `writer` overwrites is read for `reader`
/// only by the thread that overwrites it.
///
///   x = x * 2  and  y = x + 1   =>   yes           x[1:] = x[:-1]   =>   no
bool is_safe(const ir::Graph& graph, const Agenda& agenda, const Task& writer, const Task& reader,
             const Reads& reads, const std::optional<schedule::Domain>& domain);

}  // namespace jitfuse::fusion
