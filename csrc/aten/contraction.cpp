#include "aten/contraction.h"

#include <algorithm>
#include <cctype>
#include <ranges>
#include <utility>

#include "aten/contraction_order.h"
#include "aten/distinct_rows.h"
#include "aten/networks.h"
#include "aten/statistics.h"
#include "ir/library.h"
#include "ir/simplify.h"

namespace jitfuse::aten {
namespace {

int letters_in(std::string_view term) {
  return static_cast<int>(
      std::ranges::count_if(term, [](unsigned char c) { return std::isalpha(c) != 0; }));
}

/// A letter is its own label. An ellipsis stands for `hidden` labels that end with -1, so that
/// ellipses of different lengths line up from the right.
Labels labels_of(std::string_view term, int hidden) {
  Labels labels;
  for (const unsigned char c : term) {
    if (std::isalpha(c) != 0) {
      labels.push_back(c);
    }
    for (; c == '.' && hidden > 0; --hidden) {
      labels.push_back(-hidden);
    }
  }
  return labels;
}

/// The product of one or two `factors`, summed over each of their labels that is not `needed`.
Factor combine(std::span<const Factor> factors, const Labels& needed, const Extents& extents) {
  Extents spanned;
  for (const auto& [value, labels] : factors) {
    const Shape own = value.shape();
    for (size_t axis = 0; axis < own.size(); ++axis) {
      if (own[axis] != 1 || !spanned.contains(labels[axis])) {
        spanned[labels[axis]] = own[axis] == 1 ? Size(1) : extents.at(labels[axis]);
      }
    }
  }
  Labels kept;
  for (const int label : needed) {
    if (spanned.contains(label) && !has(kept, label)) {
      kept.push_back(label);
    }
  }
  const Shape shape = shape_of(kept, spanned);
  const std::vector<Size> axes = axes_of(shape);
  std::map<int, Size> coordinates;
  for (size_t axis = 0; axis < kept.size(); ++axis) {
    coordinates[kept[axis]] = axes[axis];
  }
  std::map<int, int64_t> summed;
  int64_t terms = 1;
  for (const auto& [label, extent] : spanned) {
    if (!has(kept, label)) {
      terms *= summed[label] = extent.constant_term();
    }
  }

  Value total;
  for (int64_t term = 0; term < terms; ++term) {
    int64_t rest = term;
    for (const auto& [label, extent] : summed) {
      coordinates[label] = rest % extent;
      rest /= extent;
    }
    const Value a = placed(factors[0], shape, coordinates);
    if (factors.size() == 1) {
      total = term == 0 ? a : total + a;
      continue;
    }
    // A sum starts from +0, as ATen's does, which a product of -0 does not change.
    const Value b = placed(factors[1], shape, coordinates);
    total = summed.empty() ? a * b : multiply_add(a, b, term == 0 ? a.like(int64_t{0}) : total);
  }
  return {total, kept};
}

/// `factor` with an axis for each of the `groups` of labels.
Value grouped(const Factor& factor, const std::vector<Labels>& groups, const Extents& extents) {
  Shape shape;
  for (const Labels& group : groups) {
    shape.push_back(product(shape_of(group, extents)));
  }
  std::map<int, Size> coordinates;
  for (size_t axis = 0; axis < groups.size(); ++axis) {
    const Labels& group = groups[axis];
    const auto at =
        unravel(axes_of(shape)[axis], shape_of(group, extents), ir::natural_order(group.size()));
    for (size_t member = 0; member < group.size(); ++member) {
      coordinates[group[member]] = at[member];
    }
  }
  return placed(factor, shape, coordinates);
}

/// `factor` with one axis for each label that it spans and that is `needed`, summed over the rest.
Factor reduced_to(const Factor& factor, const Labels& needed, const Extents& extents) {
  Labels kept;
  Labels summed;
  for (const int label : factor.labels) {
    Labels& side = has(needed, label) ? kept : summed;
    if (spans(factor, label) && !has(side, label)) {
      side.push_back(label);
    }
  }
  std::vector<Labels> groups;
  for (const int label : kept) {
    groups.push_back({label});
  }
  groups.push_back(summed);
  const Axes last{static_cast<int>(kept.size())};
  const Value total = sum(widen(grouped(factor, groups, extents)), last);
  return {narrow(drop(total, last), factor.value.dtype()), kept};
}

/// As `combine`, by a matmul, in the dtype of the factors. It takes the `bias` if it can.
Factor multiply(Factor a, Factor b, const Labels& needed, const Extents& extents,
                std::optional<Factor>& bias) {
  const auto with_those_of = [&](const Factor& other) {
    Labels labels = needed;
    std::ranges::copy_if(other.labels, std::back_inserter(labels),
                         [&](int label) { return spans(other, label); });
    return labels;
  };
  const auto has_own_sum = [](const Factor& factor, const Labels& shared) {
    return std::ranges::any_of(
        factor.labels, [&](int label) { return spans(factor, label) && !has(shared, label); });
  };
  for (const auto& [own, other] : {std::pair(&a, &b), std::pair(&b, &a)}) {
    if (const Labels shared = with_those_of(*other); has_own_sum(*own, shared)) {
      *own = reduced_to(*own, shared, extents);
    }
  }
  Labels batch;
  Labels rows;
  Labels columns;
  Labels terms;
  Labels all = needed;
  all.insert(all.end(), a.labels.begin(), a.labels.end());
  for (auto label = all.begin(); label != all.end(); ++label) {
    const bool left = spans(a, *label);
    const bool right = spans(b, *label);
    if ((left || right) && std::find(all.begin(), label, *label) == label) {
      // Broadcast axes stay a batch where they could become rows or columns only by a copy.
      Labels& group = !has(needed, *label) ? terms
                      : !right             ? rows
                      : left || *label < 0 ? batch
                                           : columns;
      if (&group == &batch && *label < 0) {
        batch.insert(batch.end(), rows.begin(), rows.end());
        rows.clear();
      }
      group.push_back(*label);
    }
  }
  const auto matrix = [&](const Factor& factor, const Labels& first, const Labels& second) {
    return grouped(factor,
                   batch.empty() ? std::vector{first, second} : std::vector{batch, first, second},
                   extents);
  };
  const bool takes_bias =
      bias && batch.empty() && columns == bias->labels && spans(*bias, columns[0]);
  const Value left = matrix(a, rows, terms);
  const Value result = matmul(left, matrix(b, terms, columns),
                              takes_bias ? std::exchange(bias, {})->value : Value());
  Labels labels = batch;
  labels.insert(labels.end(), rows.begin(), rows.end());
  labels.insert(labels.end(), columns.begin(), columns.end());
  return {reshaped(result, shape_of(labels, extents)), labels};
}

/// The labels of the result and of the operands from `first` on.
Labels labels_from(const Equation& equation, size_t first) {
  Labels labels = equation.result;
  for (const Labels& operand : std::span(equation.operands).subspan(first)) {
    labels.insert(labels.end(), operand.begin(), operand.end());
  }
  return labels;
}

/// Both of these go from left to right, and sum over each label as early as they can, as ATen does.
Value contract_short(const Equation& equation, std::span<const Factor> factors,
                     const Extents& extents) {
  Factor product;
  for (size_t at = 0; at < factors.size(); ++at) {
    const Factor whole{widen(factors[at].value), factors[at].labels};
    const Labels later = labels_from(equation, at + 1);
    Labels shared = later;
    shared.insert(shared.end(), product.labels.begin(), product.labels.end());
    const Factor own = combine({&whole, 1}, shared, extents);
    product = at == 0 ? own : combine(std::vector{product, own}, later, extents);
  }
  return product.value;
}

Value contract_long(const Equation& equation, std::vector<Factor> factors, const Extents& extents,
                    std::optional<Factor>& bias, const Guards& guards) {
  if (factors.size() == 1) {
    factors[0] = reduced_to(factors[0], equation.result, extents);
  }
  Equation rest = equation;
  for (const auto& [first, second] : cheapest_order(equation, extents, guards)) {
    std::optional<Factor> none;
    factors[first] = multiply(factors[first], factors[second], labels_beside(rest, first, second),
                              extents, factors.size() == 2 ? bias : none);
    factors.erase(factors.begin() + second);
    rest = after_product(rest, first, second);
  }
  const Factor& product = factors[0];
  std::vector<Labels> groups;
  for (const int label : equation.result) {
    groups.push_back({label});
  }
  return widen(grouped(product, groups, extents));
}

/// Whether two factors each have many rows of their own, so that tiles pay even for a short sum.
bool multiplies_matrices(std::span<const Factor> factors, const std::set<int>& summed,
                         const Extents& extents, const Guards& guards) {
  constexpr int64_t kFewestRows = 16;
  constexpr int64_t kFewestResults = 1 << 14;
  if (factors.size() != 2 || !is_floating(factors[0].value.dtype())) {
    return false;
  }
  std::array<int64_t, 2> rows{1, 1};
  for (const auto& [label, extent] : extents) {
    const bool left = spans(factors[0], label);
    if (!summed.contains(label) && left != spans(factors[1], label)) {
      rows[left ? 0 : 1] *= guards.hint(extent);
    }
  }
  // Written out, both gradients are sums that compute what they add again, which is slow in
  // doubles.
  const bool is_costly = factors[0].value.dtype() == DType::F64 && is_active(factors[0].value) &&
                         is_active(factors[1].value);
  return std::min(rows[0], rows[1]) >= kFewestRows &&
         rows[0] * rows[1] >= (is_costly ? kFewestResults / 16 : kFewestResults);
}

}  // namespace

Shape shape_of(const Labels& labels, const Extents& extents) {
  Shape shape;
  for (const int label : labels) {
    shape.push_back(extents.at(label));
  }
  return shape;
}

Value placed(const Factor& factor, const Shape& shape, const std::map<int, Size>& coordinates) {
  const Shape own = factor.value.shape();
  std::vector<Size> at(own.size());
  for (size_t axis = 0; axis < own.size(); ++axis) {
    at[axis] = own[axis] == 1 ? Size(0) : coordinates.at(factor.labels[axis]);
  }
  return reindex(factor.value, shape, at);
}

bool spans(const Factor& factor, int label) {
  const Shape own = factor.value.shape();
  return std::ranges::any_of(ir::natural_order(own.size()), [&](int axis) {
    return factor.labels[axis] == label && own[axis] != 1;
  });
}

Equation parse_equation(std::string_view text, std::span<const TensorRef> tensors) {
  const size_t arrow = text.find("->");
  std::string_view left = text.substr(0, arrow);
  Equation equation;
  std::map<int, int> uses;
  int widest = 0;
  for (const TensorRef& tensor : tensors) {
    const std::string_view term = left.substr(0, left.find(','));
    left.remove_prefix(std::min(term.size() + 1, left.size()));
    const int hidden = tensor->rank() - letters_in(term);
    widest = std::max(widest, hidden);
    for (const int label : equation.operands.emplace_back(labels_of(term, hidden))) {
      ++uses[label];
    }
  }
  if (arrow != std::string_view::npos) {
    equation.result = labels_of(text.substr(arrow), widest);
    return equation;
  }
  for (const auto& [label, count] : uses) {
    if (label < 0 || count == 1) {
      equation.result.push_back(label);
    }
  }
  return equation;
}

Extents extents_of(const Equation& equation, std::span<const TensorRef> tensors, Guards& guards) {
  Extents extents;
  for (size_t at = 0; at < tensors.size(); ++at) {
    for (int axis = 0; axis < tensors[at]->rank(); ++axis) {
      const Size& size = tensors[at]->sizes[axis];
      Size& common = extents.try_emplace(equation.operands[at][axis], 1).first->second;
      if (common == 1) {
        common = size;
      } else if (size != 1) {
        // ATen skips some checks of empty tensors.
        supported_if(guards.equal(common, size), "the sizes of an empty operand do not match");
      }
    }
  }
  for (auto& [label, extent] : extents) {
    extent = guards.resolve(extent);
  }
  return extents;
}

Value contract_dense(const Equation& equation, std::span<const Factor> given, Extents extents,
                     Guards& guards, std::optional<Factor> bias) {
  std::set<int> summed;
  for (const int label : labels_from(equation, 0)) {
    if (!has(equation.result, label)) {
      summed.insert(label);
    }
  }
  const Size length = product(shape_of({summed.begin(), summed.end()}, extents));
  const bool is_long = (2 * guards.hint(length) > kLongestContraction &&
                        multiplies_matrices(given, summed, extents, guards)) ||
                       guards.less(kLongestContraction, length);
  supported_if(!is_long || is_floating(given[0].value.dtype()),
               "it is a long matmul of integers or complex numbers");
  for (const int label : is_long ? std::set<int>() : summed) {
    guards.pin(extents.at(label));
  }
  for (auto& [label, extent] : extents) {
    extent = guards.resolve(extent);
  }
  const auto resolve = [&](Factor& each) {
    each.value = broadcast(each.value, guards.resolve(each.value.shape()));
  };
  std::vector factors(given.begin(), given.end());
  std::ranges::for_each(factors, resolve);
  if (bias) {
    resolve(*bias);
  }
  const Value result = is_long ? contract_long(equation, factors, extents, bias, guards)
                               : contract_short(equation, factors, extents);
  return bias ? result + broadcast(widen(bias->value), result.shape()) : result;
}

Value contract(Call& call, const Equation& equation, std::span<const TensorRef> tensors,
               const TensorRef& bias) {
  Guards& guards = call.guards();
  Extents extents = extents_of(equation, tensors, guards);
  supported_if(!bias || bias->sizes[0] == 1 ||
                   guards.equal(bias->sizes[0], extents.at(equation.result.back())),
               "the bias does not match the result");
  const auto elements = [&](const TensorRef& tensor) {
    return cast(call.elements(*tensor), call.dtype());
  };
  if (std::ranges::count(std::views::values(extents), 0) > 0) {
    const Value result = zeros(call.graph(), guards.resolve(shape_of(equation.result, extents)),
                               compute_type(call.dtype()));
    return bias ? result + broadcast(widen(elements(bias)), result.shape()) : result;
  }
  std::vector<Factor> factors;
  for (size_t at = 0; at < tensors.size(); ++at) {
    factors.push_back({elements(tensors[at]), equation.operands[at]});
  }
  const bool is_precise = call.dtype() == DType::F32 || call.dtype() == DType::F64;
  if (const auto product =
          is_precise ? contract_distinct_rows(call, equation, factors, extents) : std::nullopt) {
    return bias ? *product + broadcast(elements(bias), product->shape()) : *product;
  }
  if (bias) {
    return contract_dense(equation, factors, std::move(extents), guards,
                          Factor{elements(bias), {equation.result.back()}});
  }
  if (!is_precise) {
    return contract_dense(equation, factors, std::move(extents), guards);
  }
  return contract_in_network(call, equation, factors, tensors, extents);
}

Value dense_layer(Value x, Value weight, Value bias, Guards& guards) {
  const bool has_bias = bias.graph != nullptr;
  supported_if(weight.shape().size() == 2 && !is_empty(weight.shape()) && !is_empty(x.shape()) &&
                   guards.equal(x.shape().back(), weight.shape()[1]) &&
                   (!has_bias || (bias.shape().size() == 1 && bias.dtype() == weight.dtype() &&
                                  guards.equal(bias.shape()[0], weight.shape()[0]))),
               "a weight or a bias is empty, or has an unusual shape or dtype");
  const auto resolved = [&](Value each) { return broadcast(each, guards.resolve(each.shape())); };
  weight = resolved(weight);
  x = resolved(x);
  Shape shape = x.shape();
  const Value rows = reshaped(narrow(widen(x), weight.dtype()),
                              {product(std::span(shape).first(shape.size() - 1)), shape.back()});
  shape.back() = weight.shape()[0];
  return reshaped(widen(matmul(rows, transposed(weight), has_bias ? resolved(bias) : bias)), shape);
}

}  // namespace jitfuse::aten
