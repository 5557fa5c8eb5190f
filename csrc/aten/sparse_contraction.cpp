#include "aten/sparse_contraction.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <ranges>
#include <utility>

namespace jitfuse::aten {
namespace {

constexpr double kMostComponents = 1024;
constexpr double kMostInstructions = 10000;
/// Fewer threads than this would each take long.
constexpr double kFewestPoints = 128;

Labels spanned_by(const Factor& factor) {
  Labels labels;
  for (size_t axis = 0; axis < factor.labels.size(); ++axis) {
    const bool is_long = factor.value.graph == nullptr || factor.value.shape()[axis] != 1;
    if (is_long && !has(labels, factor.labels[axis])) {
      labels.push_back(factor.labels[axis]);
    }
  }
  return labels;
}

}  // namespace

SparseContraction::SparseContraction(Factor sparse, const Coefficients& coefficients,
                                     std::vector<Factor> dense, Labels result, Extents extents,
                                     Guards& guards)
    : sparse_(std::move(sparse)),
      coefficients_(&coefficients),
      dense_(std::move(dense)),
      result_(std::move(result)),
      extents_(std::move(extents)),
      guards_(&guards),
      fixed_(spanned_by(sparse_)) {
  for (const int label : result_) {
    (has(fixed_, label) ? components_ : channels_).push_back(label);
  }
  const Shape shape = sparse_.value.shape();
  const bool is_diagonal = std::ssize(fixed_) != std::ssize(shape) - std::ranges::count(shape, 1);
  if (!is_diagonal && !dense_.empty() && elements(components_) <= kMostComponents &&
      elements(channels_) >= kFewestPoints) {
    plan_steps();
    collect_terms();
  }
}

double SparseContraction::elements(const Labels& labels) const {
  double count = 1;
  for (const int label : labels) {
    count *= static_cast<double>(guards_->hint(extents_.at(label)));
  }
  return count;
}

void SparseContraction::plan_steps() {
  for (size_t at = 0; at < dense_.size(); ++at) {
    left_.push_back(at);
  }
  const auto is_needed = [&](int label) { return has(fixed_, label) || has(result_, label); };
  const auto has_label = [&](int label) {
    return [this, label](size_t at) { return has(spanned_by(dense_[at]), label); };
  };
  for (const int summed : std::views::keys(extents_)) {
    Step step;
    std::ranges::copy_if(left_, std::back_inserter(step.operands), has_label(summed));
    if (is_needed(summed) || step.operands.empty()) {
      continue;
    }
    std::erase_if(left_, has_label(summed));
    for (const size_t at : step.operands) {
      for (const int label : spanned_by(dense_[at])) {
        if (!has(step.result, label) &&
            (is_needed(label) || std::ranges::any_of(left_, has_label(label)))) {
          step.result.push_back(label);
        }
      }
    }
    left_.push_back(dense_.size());
    dense_.push_back({{}, step.result});
    steps_.push_back(std::move(step));
  }
}

// A tensor that comes several times makes a polynomial, many of whose terms are alike.
void SparseContraction::collect_terms() {
  const auto own_labels = [&](size_t at) {
    Labels labels = spanned_by(dense_[at]);
    std::erase_if(labels, [&](int label) { return !has(fixed_, label); });
    return labels;
  };
  const auto are_alike = [&](size_t a, size_t b) {
    const auto same = [&](int x, int y) { return x == y || (has(fixed_, x) && has(fixed_, y)); };
    return a == b || (dense_[a].value.graph != nullptr && dense_[b].value.graph != nullptr &&
                      dense_[a].value.id == dense_[b].value.id &&
                      std::ranges::equal(dense_[a].labels, dense_[b].labels, same));
  };
  std::ranges::stable_sort(left_, {}, [&](size_t at) { return elements(own_labels(at)); });
  std::vector<size_t> kind_of;
  for (const size_t at : left_) {
    const auto found = std::ranges::find_if(kinds_, std::bind_front(are_alike, at));
    kind_of.push_back(found - kinds_.begin());
    if (found == kinds_.end()) {
      kinds_.push_back(at);
    }
  }
  const Shape shape = sparse_.value.shape();
  std::map<int, int64_t> position;
  Terms magnitudes;
  for (const auto& [coordinates, number] : coefficients_->nonzeros) {
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] != 1) {
        position[sparse_.labels[axis]] = coordinates[axis];
      }
    }
    std::pair<int64_t, std::vector<Slice>> term;
    for (const int label : components_) {
      term.first = term.first * guards_->hint(extents_.at(label)) + position[label];
    }
    for (size_t at = 0; at < left_.size(); ++at) {
      Slice& each = term.second.emplace_back(kind_of[at], std::vector<int64_t>());
      for (const int label : dense_[left_[at]].labels) {
        each.second.push_back(has(fixed_, label) ? position[label] : 0);
      }
    }
    std::ranges::sort(term.second);
    terms_[term] += number;
    magnitudes[term] += std::abs(number);
  }
  // Such terms cancel but for the rounding of their coefficients.
  const double epsilon = sparse_.value.dtype() == DType::F32 ? FLT_EPSILON : DBL_EPSILON;
  std::erase_if(terms_, [&](const auto& term) {
    return std::abs(term.second) <= epsilon * magnitudes.at(term.first);
  });
}

std::optional<double> SparseContraction::multiplications() const {
  double each = 0;
  const Terms::key_type* before = nullptr;
  for (const Terms::key_type& term : std::views::keys(terms_)) {
    const bool continues = before != nullptr && before->first == term.first;
    const auto fork =
        continues ? std::ranges::mismatch(term.second, before->second).in1 : term.second.begin();
    each += static_cast<double>(term.second.end() - fork);
    before = &term;
  }
  double total = each * elements(channels_);
  for (const Step& step : steps_) {
    std::set<int> all;
    for (const size_t at : step.operands) {
      all.insert(dense_[at].labels.begin(), dense_[at].labels.end());
    }
    total += elements({all.begin(), all.end()});
  }
  return each > 0 && each <= kMostInstructions ? std::optional(total) : std::nullopt;
}

Value SparseContraction::slice(const Slice& wanted, const Shape& shape) {
  const auto [place, is_new] = slices_.try_emplace(wanted);
  if (is_new) {
    const auto& [value, labels] = dense_[kinds_[wanted.first]];
    std::vector<Size> at(labels.size());
    for (size_t axis = 0; axis < at.size(); ++axis) {
      const auto channel = std::ranges::find(channels_, labels[axis]);
      if (value.shape()[axis] != 1) {
        at[axis] = channel != channels_.end() ? axes_of(shape)[channel - channels_.begin()]
                                              : wanted.second[axis];
      }
    }
    place->second = reindex(value, shape, at);
  }
  return place->second;
}

Value SparseContraction::nested_sum(Terms::const_iterator first, Terms::const_iterator last,
                                    size_t depth, const Shape& shape) {
  Value total = zeros(*sparse_.value.graph, shape, sparse_.value.dtype(), ir::Zero::Skipped);
  while (first != last) {
    const Slice& shared = first->first.second[depth];
    const auto end =
        std::find_if(first, last, [&](auto& t) { return t.first.second[depth] != shared; });
    total = depth + 1 == left_.size() ? multiply_add(first->second, slice(shared, shape), total)
                                      : multiply_add(nested_sum(first, end, depth + 1, shape),
                                                     slice(shared, shape), total);
    first = end;
  }
  return total;
}

Value SparseContraction::build() {
  coefficients_->rely();
  for (const int label : fixed_) {
    guards_->pin(extents_.at(label));
  }
  size_t made = dense_.size() - steps_.size();
  for (const Step& step : steps_) {
    Equation equation{.result = step.result};
    std::vector<Factor> factors;
    for (const size_t at : step.operands) {
      equation.operands.push_back(factors.emplace_back(dense_[at]).labels);
    }
    dense_[made++].value = contract_dense(equation, factors, extents_, *guards_);
  }
  const auto shape_with = [&](const Labels& labels) {
    return guards_->resolve(shape_of(labels, extents_));
  };
  Shape shape = shape_with(channels_);
  shape.emplace_back(1);
  std::vector<Value> totals;
  auto first = terms_.cbegin();
  for (int64_t at = 0; at < product(shape_with(components_)).constant_term(); ++at) {
    const auto last = terms_.lower_bound({at + 1, {}});
    totals.push_back(nested_sum(std::exchange(first, last), last, 0, shape));
  }
  Labels labels = channels_;
  labels.insert(labels.end(), components_.begin(), components_.end());
  const Value all = concat(totals, static_cast<int>(channels_.size()), std::identity());
  const Shape wanted = shape_with(result_);
  std::map<int, Size> coordinates;
  for (size_t axis = 0; axis < result_.size(); ++axis) {
    coordinates[result_[axis]] = axes_of(wanted)[axis];
  }
  return placed({reshaped(all, shape_with(labels)), labels}, wanted, coordinates);
}

}  // namespace jitfuse::aten
