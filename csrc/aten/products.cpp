#include "aten/table.h"

namespace jitfuse::aten {

void define_products(Table& /*table*/) {}

}  // namespace jitfuse::aten
