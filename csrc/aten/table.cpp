#include "aten/table.h"

#include "support/error.h"

namespace jitfuse::aten {
namespace {

bool is_complex_call(const Call& call) {
  const auto* first = std::get_if<TensorRef>(&call[0]);
  return ir::is_complex(call.dtype()) ||
         (first != nullptr && ir::is_complex((*first)->observed.dtype.value_or(DType::F32)));
}

std::string qualified(const std::string& name) {
  return name.find("::") == std::string::npos ? "aten::" + name : name;
}

}  // namespace

void Table::define(std::string_view names, const Lowering& lower, Entry::Role role) {
  for (const std::string& name : words(names)) {
    ensure(entries_
               .emplace(qualified(name), Entry{.role = role,
                                               .lower = lower,
                                               .takes_complex = role != Entry::Role::Compute})
               .second,
           name, " is defined twice");
  }
}

void Table::effect(std::string_view names, const Effect& has_effect) {
  for (const std::string& name : words(names)) {
    entries_.at(qualified(name)).has_effect = has_effect;
  }
}

void Table::random(std::string_view names, const Effect& draws) {
  for (const std::string& name : words(names)) {
    entries_.at(qualified(name)).draws = draws;
  }
}

void Table::remembers(std::string_view names) {
  for (const std::string& name : words(names)) {
    entries_.at(qualified(name)).remembers = true;
  }
}

void Table::complex(std::string_view names) {
  for (const std::string& name : words(names)) {
    entries_.at(qualified(name)).takes_complex = true;
  }
}

void Table::complex(std::string_view names, const Lowering& lower) {
  for (const std::string& name : words(names)) {
    Lowering& own = entries_.at(qualified(name)).lower;
    own = [lower, otherwise = own](Call& call) {
      return is_complex_call(call) ? lower(call) : otherwise(call);
    };
  }
  complex(names);
}

void Table::update(std::string_view names, const Lowering& lower) {
  define(names, lower);
  for (const std::string& name : words(names)) {
    entries_.at(qualified(name)).keeps_first = true;
  }
}

void Table::hidden_writes(std::string_view names, const std::vector<size_t>& arguments,
                          size_t flag) {
  for (const std::string& name : words(names)) {
    entries_.at(qualified(name)).writes = arguments;
    entries_.at(qualified(name)).writes_if = flag;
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

void Table::primitive(std::string_view names, Op op) {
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
         {define_arithmetic,     define_logic,        define_transcendental, define_activations,
          define_copies,         define_factories,    define_views,          define_slices,
          define_queries,        define_reductions,   define_extrema,        define_norms,
          define_losses,         define_shuffles,     define_padding,        define_pooling,
          define_upsampling,     define_special,      define_matmuls,        define_assembly,
          define_indexing,       define_scatters,     define_literals,       define_complex_views,
          define_synonyms,       define_differences,  define_distances,      define_searching,
          define_random,         define_convolutions, define_attention,      define_ordering,
          define_recurrent,      define_transformers, define_selection,      define_sampling,
          define_small_matrices, define_windows,      define_complex_numbers}) {
      define(all);
    }
    return all;
  }();
  return table;
}

}  // namespace jitfuse::aten
