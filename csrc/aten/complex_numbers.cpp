#include "aten/table.h"

namespace jitfuse::aten {

void define_complex_numbers(Table& /*table*/) {}

}  // namespace jitfuse::aten
