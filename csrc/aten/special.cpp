#include "aten/table.h"

namespace jitfuse::aten {

void define_special(Table& /*table*/) {}

}  // namespace jitfuse::aten
