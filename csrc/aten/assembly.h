#pragma once

#include "aten/table.h"

namespace jitfuse::aten {

// Files of operators that `define_assembly` adds to the table.
void define_synonyms(Table& table);
void define_differences(Table& table);
void define_distances(Table& table);
void define_searching(Table& table);

}  // namespace jitfuse::aten
