#include "trace/scalars.h"

#include <cmath>

#include "ir/simplify.h"

namespace jitfuse {
namespace {

using Arguments = std::vector<Traced>;

Size integer(const Traced& value, const Guards& guards) {
  return guards.resolve(std::get<Size>(value));
}

template <class Function>
ScalarRule binary(Function function) {
  return [function](const Arguments& arguments, Guards& guards) -> Traced {
    return function(integer(arguments[0], guards), integer(arguments[1], guards), guards);
  };
}

/// 1 or -1, guarded, so that a later divisor of 0 reaches the interpreter's error.
int64_t sign_of(const Size& divisor, Guards& guards) {
  const int64_t sign = guards.hint(divisor) > 0 ? 1 : -1;
  guards.less(0, sign * divisor);
  return sign;
}

Size floor_divide(const Size& a, const Size& b, Guards& guards) {
  const int64_t sign = sign_of(b, guards);
  return quotient(sign * a, sign * b);
}

Size modulo(const Size& a, const Size& b, Guards& guards) {
  const int64_t sign = sign_of(b, guards);
  return sign * remainder(sign * a, sign * b);
}

Size divide_towards_zero(const Size& a, const Size& b, Guards& guards) {
  return guards.less(a, 0) == guards.less(b, 0) ? floor_divide(a, b, guards)
                                                : 0 - floor_divide(0 - a, b, guards);
}

bool equal_lists(const Arguments& arguments, Guards& guards) {
  const auto& a = std::get<ListRef>(arguments[0])->items;
  const auto& b = std::get<ListRef>(arguments[1])->items;
  return std::equal(a.begin(), a.end(), b.begin(), b.end(), [&](const Traced& x, const Traced& y) {
    return guards.equal(std::get<Size>(x), std::get<Size>(y));
  });
}

Traced range_length(const Arguments& arguments, Guards& guards) {
  const int64_t step = guards.pin(integer(arguments[2], guards));
  const Size distance =
      (integer(arguments[1], guards) - integer(arguments[0], guards)) * (step > 0 ? 1 : -1);
  return guards.less(0, distance) ? ceil_quotient(distance, std::abs(step)) : Size(0);
}

}  // namespace

bool cannot_wrap(const std::string& name, const Arguments& arguments, Guards& guards) {
  /// Leaves room for the sums that comparisons and slices make of it.
  constexpr double kBits = 60;
  const bool multiplies = name == "aten::mul.int" || name == "aten::__derive_index";
  // The result is at most `scale` times the largest atom to the power of `degree`.
  double scale = 1;
  size_t degree = 0;
  std::set<ir::Atom> atoms;
  for (const Traced& argument : arguments) {
    const auto* given = std::get_if<Size>(&argument);
    const Size size = given != nullptr ? guards.resolve(*given) : 0;
    double own_scale = 0;
    size_t own_degree = 0;
    for (const ir::Term& term : size.terms()) {
      own_scale += std::abs(static_cast<double>(term.coefficient));
      own_degree = std::max(own_degree, term.factors.size());
      atoms.insert(term.factors.begin(), term.factors.end());
    }
    scale = multiplies ? scale * std::max(own_scale, 1.0) : scale + own_scale;
    degree = multiplies ? degree + own_degree : std::max(degree, own_degree);
  }
  if (degree == 0) {
    return std::ranges::all_of(arguments,
                               [&](const Traced& each) {
                                 return !std::holds_alternative<Size>(each) ||
                                        integer(each, guards) != INT64_MIN;
                               }) &&
           (name != "aten::__range_length" || std::log2(scale) < kBits);
  }
  // Few different bounds make few conditions.
  constexpr int kStep = 4;
  const int bits =
      static_cast<int>((kBits - std::log2(scale)) / static_cast<double>(degree)) / kStep * kStep;
  return bits > 0 && std::ranges::all_of(atoms, [&](const ir::Atom& atom) {
           return guards.is_within(Size(atom), int64_t{1} << bits);
         });
}

const ScalarRule* find_scalar_rule(const std::string& name) {
  using S = const Size&;
  static const std::map<std::string, ScalarRule> rules = {
      {"aten::add.int", binary([](S a, S b, Guards&) { return a + b; })},
      {"aten::sub.int", binary([](S a, S b, Guards&) { return a - b; })},
      {"aten::mul.int", binary([](S a, S b, Guards&) { return a * b; })},
      {"aten::floordiv.int", binary(floor_divide)},
      {"aten::remainder.int", binary(modulo)},
      {"aten::__round_to_zero_floordiv.int", binary(divide_towards_zero)},
      {"aten::eq.int", binary([](S a, S b, Guards& g) { return g.equal(a, b); })},
      {"aten::ne.int", binary([](S a, S b, Guards& g) { return !g.equal(a, b); })},
      {"aten::lt.int", binary([](S a, S b, Guards& g) { return g.less(a, b); })},
      {"aten::gt.int", binary([](S a, S b, Guards& g) { return g.less(b, a); })},
      {"aten::le.int", binary([](S a, S b, Guards& g) { return !g.less(b, a); })},
      {"aten::ge.int", binary([](S a, S b, Guards& g) { return !g.less(a, b); })},
      {"prim::min.int", binary([](S a, S b, Guards& g) { return g.less(b, a) ? b : a; })},
      {"prim::max.int", binary([](S a, S b, Guards& g) { return g.less(a, b) ? b : a; })},
      {"aten::neg.int", [](const Arguments& a, Guards& g) { return 0 - integer(a[0], g); }},
      {"aten::eq.int_list", equal_lists},
      {"aten::ne.int_list", [](const Arguments& a, Guards& g) { return !equal_lists(a, g); }},
      {"aten::__range_length", range_length},
      {"aten::__derive_index",
       [](const Arguments& a, Guards& g) {
         return integer(a[1], g) + integer(a[0], g) * integer(a[2], g);
       }},
  };
  const auto found = rules.find(name);
  return found != rules.end() ? &found->second : nullptr;
}

}  // namespace jitfuse
