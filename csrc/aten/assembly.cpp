#include "aten/table.h"

namespace jitfuse::aten {

void define_assembly(Table& /*table*/) {}

}  // namespace jitfuse::aten
