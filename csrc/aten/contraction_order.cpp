#include "aten/contraction_order.h"

#include <algorithm>
#include <cmath>

namespace jitfuse::aten {
namespace {

struct Order {
  std::vector<OperandPair> pairs;
  double cost = 0;  ///< in multiplications
};

class OrderSearch {
 public:
  OrderSearch(const Extents& extents, const Guards& guards) : extents_(extents), guards_(guards) {}

  Order from_the_left(const Equation& equation) const {
    return equation.operands.size() < 2
               ? Order()
               : after({0, 1}, equation, from_the_left(after_product(equation, 0, 1)));
  }

  /// Among many operands it tries only the cheapest product as the next.
  Order best(const Equation& equation) const {
    constexpr int kMostToTryAll = 5;
    const int count = static_cast<int>(equation.operands.size());
    std::vector<OperandPair> pairs;
    for (int second = 1; second < count; ++second) {
      for (int first = 0; first < second; ++first) {
        pairs.emplace_back(first, second);
      }
    }
    if (count > kMostToTryAll) {
      pairs = {std::ranges::min(pairs, {}, [&](OperandPair each) { return cost(each, equation); })};
    }
    Order found{.cost = pairs.empty() ? 0 : HUGE_VAL};
    for (const OperandPair& pair : pairs) {
      Order order = after(pair, equation, best(after_product(equation, pair.first, pair.second)));
      if (order.cost < found.cost) {
        found = std::move(order);
      }
    }
    return found;
  }

 private:
  double elements(const Labels& labels) const {
    double count = 1;
    for (const int label : std::set(labels.begin(), labels.end())) {
      count *= static_cast<double>(guards_.hint(extents_.at(label)));
    }
    return count;
  }

  double cost(OperandPair pair, const Equation& equation) const {
    constexpr double kToStore =
        32;  // multiplications in the time that an element takes there and back
    Labels both = equation.operands[pair.first];
    std::ranges::copy(equation.operands[pair.second], std::back_inserter(both));
    return elements(both) +
           kToStore *
               elements(after_product(equation, pair.first, pair.second).operands[pair.first]);
  }

  Order after(OperandPair pair, const Equation& equation, Order rest) const {
    rest.pairs.insert(rest.pairs.begin(), pair);
    rest.cost += cost(pair, equation);
    return rest;
  }

  const Extents& extents_;
  const Guards& guards_;
};

}  // namespace

Labels labels_beside(const Equation& equation, int first, int second) {
  Labels labels = equation.result;
  for (int at = 0; at < std::ssize(equation.operands); ++at) {
    if (at != first && at != second) {
      std::ranges::copy(equation.operands[at], std::back_inserter(labels));
    }
  }
  return labels;
}

Equation after_product(const Equation& equation, int first, int second) {
  const Labels needed = labels_beside(equation, first, second);
  Equation rest = equation;
  std::ranges::copy(equation.operands[second], std::back_inserter(rest.operands[first]));
  std::erase_if(rest.operands[first], [&](int label) { return !has(needed, label); });
  rest.operands.erase(rest.operands.begin() + second);
  return rest;
}

std::vector<OperandPair> cheapest_order(const Equation& equation, const Extents& extents,
                                        const Guards& guards) {
  constexpr double kClearGain = 0.5;  // the user's order rounds more as eager's does
  const OrderSearch search(extents, guards);
  const Order given = search.from_the_left(equation);
  const Order other = search.best(equation);
  return other.cost < kClearGain * given.cost ? other.pairs : given.pairs;
}

}  // namespace jitfuse::aten
