// Comparisons, logic, bits and selection.

#include <cmath>

#include "aten/table.h"
#include "ir/complex.h"
#include "support/text.h"

namespace jitfuse::aten {
namespace {

void comparison(Table& table, std::string_view name, Value (*test)(ir::Operand, ir::Operand)) {
  table.define(str(name, ".Tensor ", name, ".Scalar"), [test](Call& call) {
    const Value a = call.in(0, call.promoted());
    return call.out(test(a, call.in(1, call.promoted())));
  });
}

/// A test of floats, and its answer for integers. A complex number gives that if both parts do.
void classification(Table& table, std::string_view name, Value (*test)(Value), bool otherwise) {
  table.define(name, [=](Call& call) {
    const Value x = widen(call.elements(0));
    if (is_complex(x.dtype())) {
      const Value first = test(real(x));
      return call.out(apply(otherwise ? Op::And : Op::Or, {first, test(imag(x))}));
    }
    return call.out(
        is_floating(x.dtype()) ? test(x) : constant(call.graph(), int64_t{otherwise}, DType::Bool));
  });
}

Value signbit(Value x) { return (is_floating(x.dtype()) ? copysign(1, x) : x) < 0; }

}  // namespace

void define_logic(Table& table) {
  comparison(table, "eq", ir::eq);
  comparison(table, "ne", ir::ne);
  comparison(table, "lt", ir::operator<);
  comparison(table, "le", ir::operator<=);
  comparison(table, "gt", ir::operator>);
  comparison(table, "ge", ir::operator>=);

  classification(table, "isnan", ir::is_nan, false);
  classification(table, "isinf", [](Value x) { return eq(abs(x), HUGE_VAL); }, false);
  classification(table, "isposinf", [](Value x) { return eq(x, HUGE_VAL); }, false);
  classification(table, "isneginf", [](Value x) { return eq(x, -HUGE_VAL); }, false);
  classification(table, "isfinite", [](Value x) { return abs(x) < HUGE_VAL; }, true);
  table.define("signbit", [](Call& call) { return call.out(signbit(widen(call.elements(0)))); });

  // The result of a logical operator is a bool, so its operands become bools.
  table.primitive("logical_not bitwise_not", Op::Not);
  for (const Op op : {Op::And, Op::Or, Op::Xor}) {
    const std::string& name = info(op).name;
    table.primitive(str("logical_", name, " __", name, "__.Tensor __", name, "__.Scalar"), op);
    for (const char* overload : {".Tensor", ".Scalar", ".Scalar_Tensor"}) {
      table.primitive(str("bitwise_", name, overload), op);
    }
  }
  table.primitive(
      "__lshift__.Tensor __lshift__.Scalar bitwise_left_shift.Tensor "
      "bitwise_left_shift.Tensor_Scalar bitwise_left_shift.Scalar_Tensor",
      Op::Shl);
  table.primitive(
      "__rshift__.Tensor __rshift__.Scalar bitwise_right_shift.Tensor "
      "bitwise_right_shift.Tensor_Scalar bitwise_right_shift.Scalar_Tensor",
      Op::Shr);

  table.define("where.self where.ScalarOther where.ScalarSelf where.Scalar", [](Call& call) {
    const Value test = call.in(0, DType::Bool);
    const Value a = call.checked(1);
    return call.out(where(test, a, call.checked(2)));
  });
  table.define("masked_fill.Scalar masked_fill.Tensor", [](Call& call) {
    const Value x = call.in(0);
    const Value mask = call.in(1, DType::Bool);
    return call.out(where(mask, call.checked(2), x));
  });
}

}  // namespace jitfuse::aten
