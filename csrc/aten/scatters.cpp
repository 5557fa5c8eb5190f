#include "aten/table.h"

namespace jitfuse::aten {

void define_scatters(Table& /*table*/) {}

}  // namespace jitfuse::aten
