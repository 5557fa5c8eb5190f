#include "aten/table.h"

#include "support/error.h"

namespace jitfuse::aten {

using ir::Value;

void Table::define(std::string_view names, const Lowering& lower, Entry::Role role) {
  for (const std::string& name : words(names)) {
    const std::string whole = name.find("::") == std::string::npos ? "aten::" + name : name;
    ensure(entries_.emplace(whole, Entry{role, lower}).second, whole, " is defined twice");
  }
}

void Table::unary(std::string_view names, const std::function<Value(Value)>& math) {
  define(names, [math](Call& call) { return call.out(math(call.in(0))); });
}

void Table::binary(std::string_view names, const std::function<Value(Value, Value)>& math) {
  define(names, [math](Call& call) {
    const Value a = call.in(0);
    return call.out(math(a, call.in(1)));
  });
}

void Table::primitive(std::string_view names, ir::Op op) {
  if (info(op).operands == 1) {
    unary(names, [op](Value x) { return apply(op, {x}); });
  } else {
    binary(names, [op](Value a, Value b) { return apply(op, {a, b}); });
  }
}

const Table& operators() {
  static const Table table = [] {
    Table all;
    for (const auto define :
         {define_arithmetic, define_logic, define_transcendental, define_activations, define_copies,
          define_factories, define_views, define_slices, define_queries}) {
      define(all);
    }
    return all;
  }();
  return table;
}

}  // namespace jitfuse::aten
