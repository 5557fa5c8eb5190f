#include "aten/table.h"

namespace jitfuse::aten {

void define_indexing(Table& /*table*/) {}

}  // namespace jitfuse::aten
