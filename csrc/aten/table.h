#pragma once

#include <map>

#include "aten/call.h"

namespace jitfuse::aten {

/// An operator with several results returns them as a list.
using Lowering = std::function<Traced(Call&)>;

/// Says whether a call would leave a mark, as by warning or by drawing random numbers.
/// It may ask whether an argument `is_set`: neither None, false nor 0.0.
using Effect = std::function<bool(const std::function<bool(size_t)>& is_set)>;

struct Entry {
  enum class Role : uint8_t {
    Compute,  ///< it may need a kernel
    View,     ///< it never does
    Query,    ///< it reads only metadata, and returns no tensor
  };
  Role role = Role::Compute;
  /// Empty for a query whose answer the guards on dtype, device and rank already fix.
  Lowering lower;
  /// A call that has an effect is not rehearsed: the plan ends before it.
  Effect has_effect;
  /// Whether a call draws from the default generator, which its rehearsal must leave alone.
  Effect draws;
  /// Otherwise a call with a complex tensor, number or result cuts the plan.
  bool takes_complex = false;
  /// Its result has the first argument's dtype and shape, whatever the others are.
  bool keeps_first = false;
  /// In eager, a second derivative reaches what its gradient has saved, if only with zeros.
  bool remembers = false;
  /// Arguments that it writes to although its schema does not say so, if `writes_if` is set.
  std::vector<size_t> writes;
  size_t writes_if = 0;
};

/// What each operator means, by its name and overload, such as "add.Tensor". The namespace is
/// `aten` unless one is written. Each method takes several names, separated by spaces.
class Table {
 public:
  void define(std::string_view names, const Lowering& lower,
              Entry::Role role = Entry::Role::Compute);
  void view(std::string_view names, const Lowering& lower) {
    define(names, lower, Entry::Role::View);
  }
  void query(std::string_view names, const Lowering& lower = {}) {
    define(names, lower, Entry::Role::Query);
  }

  /// For operators that are already defined.
  void effect(std::string_view names, const Effect& has_effect);

  void random(
      std::string_view names, const Effect& draws = [](const auto& /*is_set*/) { return true; });

  void remembers(std::string_view names);
  /// Says of operators that are already defined that their lowerings take complex numbers.
  void complex(std::string_view names);
  /// Gives them another lowering instead, for calls whose first argument or result is complex.
  void complex(std::string_view names, const Lowering& lower);

  /// Defines operators whose result is the first argument with some elements replaced. Their
  /// in-place forms need no rehearsal of the functional one, which would copy all of it.
  void update(std::string_view names, const Lowering& lower);
  /// For operators that are already defined, and that overwrite `arguments` if `flag` is true.
  void hidden_writes(std::string_view names, const std::vector<size_t>& arguments, size_t flag);

  /// Pointwise operators whose operands are converted to the result's dtype.
  void unary(std::string_view names, const std::function<Value(Value)>& math);
  void binary(std::string_view names, const std::function<Value(Value, Value)>& math);
  /// The same, where the operator is a primitive.
  void primitive(std::string_view names, Op op);

  const std::map<std::string, Entry, std::less<>>& entries() const { return entries_; }

 private:
  std::map<std::string, Entry, std::less<>> entries_;
};

const Table& operators();

/// For a pure operator that is not in the table.
const Entry& foreign_entry();

// One for each file of operators.
using Family = void(Table& table);
Family define_arithmetic, define_logic, define_transcendental, define_activations, define_copies,
    define_factories, define_views, define_slices, define_queries, define_reductions,
    define_extrema, define_norms, define_losses, define_shuffles, define_padding, define_pooling,
    define_upsampling, define_special, define_matmuls, define_complex_numbers, define_assembly,
    define_indexing, define_scatters, define_literals, define_complex_views, define_random,
    define_synonyms, define_differences, define_distances, define_searching, define_convolutions,
    define_attention, define_ordering, define_recurrent, define_transformers, define_selection,
    define_sampling, define_small_matrices, define_windows;

}  // namespace jitfuse::aten
