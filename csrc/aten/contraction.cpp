#include "aten/contraction.h"

#include <algorithm>
#include <cctype>
#include <set>

namespace jitfuse::aten {

using ir::Shape;
using ir::Size;
using ir::Value;

namespace {

using Extents = std::map<int, Size>;

struct Factor {
  Value value;
  Labels labels;
};

bool has(const Labels& labels, int label) { return std::ranges::count(labels, label) > 0; }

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

Shape shape_of(const Labels& labels, const Extents& extents) {
  Shape shape;
  for (const int label : labels) {
    shape.push_back(extents.at(label));
  }
  return shape;
}

/// `factor` as a tensor of `shape`, given the coordinate of each label.
Value placed(const Factor& factor, const Shape& shape, const std::map<int, Size>& coordinates) {
  const Shape own = factor.value.shape();
  std::vector<Size> at(own.size());
  for (size_t axis = 0; axis < own.size(); ++axis) {
    at[axis] = own[axis] == 1 ? Size(0) : coordinates.at(factor.labels[axis]);
  }
  return reindex(factor.value, shape, at);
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

/// The labels of the result and of the operands from `first` on.
Labels labels_from(const Equation& equation, size_t first) {
  Labels labels = equation.result;
  for (const Labels& operand : std::span(equation.operands).subspan(first)) {
    labels.insert(labels.end(), operand.begin(), operand.end());
  }
  return labels;
}

}  // namespace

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

Extents extents_of(const Equation& equation, std::span<const TensorRef> tensors,
                   ir::Guards& guards) {
  Extents extents;
  for (size_t at = 0; at < tensors.size(); ++at) {
    for (int axis = 0; axis < tensors[at]->rank(); ++axis) {
      const Size& size = tensors[at]->sizes[axis];
      Size& common = extents.try_emplace(equation.operands[at][axis], 1).first->second;
      if (common == 1) {
        common = size;
      } else if (size != 1) {
        supported_if(guards.equal(common, size));  // ATen skips some checks of empty tensors
      }
    }
  }
  for (auto& [label, extent] : extents) {
    extent = guards.resolve(extent);
  }
  return extents;
}

Value contract(Call& call, const Equation& equation, std::span<const TensorRef> tensors) {
  ir::Guards& guards = call.guards();
  Extents extents = extents_of(equation, tensors, guards);
  Size length = 1;
  for (const auto& [label, extent] : extents) {
    length = has(equation.result, label) ? length : length * extent;
  }
  supported_if(!guards.less(kLongestContraction, length));
  if (length == 0 || call.observed().empty()) {
    return broadcast(constant(call.graph(), int64_t{0}, compute_type(call.dtype())),
                     shape_of(equation.result, extents));
  }
  for (auto& [label, extent] : extents) {
    if (!has(equation.result, label)) {
      extent = guards.pin(extent);
    }
  }
  for (auto& [label, extent] : extents) {
    extent = guards.resolve(extent);
  }

  // From left to right, and each label as early as it can be summed, which is ATen's order.
  Factor product;
  for (size_t at = 0; at < tensors.size(); ++at) {
    const Factor whole{widen(cast(call.elements(*tensors[at]), call.dtype())),
                       equation.operands[at]};
    const Labels later = labels_from(equation, at + 1);
    Labels shared = later;
    shared.insert(shared.end(), product.labels.begin(), product.labels.end());
    const Factor own = combine({&whole, 1}, shared, extents);
    product = at == 0 ? own : combine(std::vector{product, own}, later, extents);
  }
  return product.value;
}

}  // namespace jitfuse::aten
