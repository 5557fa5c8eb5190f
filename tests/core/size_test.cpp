#include <gtest/gtest.h>

#include <random>

#include "ir/simplify.h"
#include "ir/size_program.h"
#include "support/text.h"

namespace jitfuse::ir {
namespace {

Size size(int id) { return Size::symbol(id, 2); }

TEST(Size, IsCanonical) {
  const Size a = size(0);
  const Size b = size(1);
  EXPECT_EQ((a + b) * (a - b), a * a - b * b);
  EXPECT_EQ(a - a, 0);
  EXPECT_EQ(str(3 - 2 * a + a * b), "s0 * s1 + 3 - 2 * s0");
}

TEST(Size, DivisionUsesRanges) {
  const Size n = size(0);
  const Size i = Size::variable(0, size(1));
  const Size j = Size::variable(1, n);
  EXPECT_EQ(quotient(i * n + j, n), i);
  EXPECT_EQ(remainder(i * n + j, n), j);
  EXPECT_EQ(quotient(quotient(i, 3), n), quotient(i, 3 * n));
  EXPECT_NE(quotient(i * n + j + 1, n), i);
}

TEST(Size, ContiguousAxesRecombine) {
  const Shape shape{size(0), 4, size(1), size(2)};
  const std::vector<int> order{2, 0, 3, 1};
  const Size flat = Size::variable(0, product(shape));
  EXPECT_EQ(recombine(dot(unravel(flat, shape, order), dense_strides(shape, order))), flat);
}

/// An expression, and its value by plain arithmetic at one point.
struct Sample {
  Size size;
  int64_t value;
};

TEST(Size, SimplifyingKeepsTheValue) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  const auto pick = [&](size_t count) { return static_cast<int64_t>(random() % count); };
  for (int trial = 0; trial < 3000; ++trial) {
    const std::vector<int64_t> symbols{2 + pick(5), 2 + pick(5), 2 + pick(5)};
    std::vector<Sample> divisors{{2, 2}, {3, 3}, {4, 4}};
    for (int id = 0; id < 3; ++id) {
      divisors.push_back({size(id), symbols[id]});
    }
    const auto divisor = [&] {
      const Sample& a = divisors[pick(divisors.size())];
      const Sample& b = divisors[pick(divisors.size())];
      return pick(2) == 0 ? a : Sample{a.size * b.size, a.value * b.value};
    };
    std::vector<Sample> pool;
    std::vector<Size> point;
    for (int id = 0; id < 3; ++id) {
      const Sample extent = divisor();
      pool.push_back({Size::variable(id, extent.size), pick(extent.value)});
      point.emplace_back(pool.back().value);
    }
    for (int step = 0; step < 10; ++step) {
      const Sample a = pool[pick(pool.size())];
      const Sample b = pool[pick(pool.size())];
      const Sample d = divisor();
      const std::vector<Sample> choices{
          {a.size * d.size + b.size, a.value * d.value + b.value},
          {quotient(a.size, d.size), a.value / d.value},
          {remainder(a.size, d.size), a.value % d.value},
          {quotient(a.size, d.size) * d.size + remainder(a.size, d.size), a.value},
          a.value >= d.value ? Sample{a.size - d.size, a.value - d.value} : a};
      const Sample& made = choices[pick(choices.size())];
      pool.push_back({recombine(made.size), made.value});
      const Size& simplified = pool.back().size;
      ASSERT_EQ(evaluate(substitute(simplified, point), symbols), made.value) << simplified;
      if (const auto top = upper_bound(simplified)) {
        ASSERT_LE(made.value, evaluate(*top, symbols)) << simplified;
      }
    }
  }
}

bool holds(const Guards& guards, std::vector<int64_t> registers) {
  SizeProgram program(registers.size());
  for (const Condition& condition : guards.conditions()) {
    program.require(condition);
  }
  registers.resize(program.registers());
  return program.run(registers.data(), 0, program.length());
}

TEST(Guards, KeepOnlyWhatCouldBeOtherwise) {
  Guards guards;
  const Size a = guards.extent(guards.symbol(6));
  const Size b = guards.extent(guards.symbol(6));
  const size_t before = guards.conditions().size();
  EXPECT_TRUE(guards.less(b, a * b));
  EXPECT_FALSE(guards.equal(a, 1));
  EXPECT_EQ(guards.conditions().size(), before);

  EXPECT_TRUE(guards.equal(a, b));
  EXPECT_EQ(guards.resolve(b), a);
  EXPECT_TRUE(guards.divisible(a * Size::variable(0, 9) + 3, 3));
  EXPECT_TRUE(holds(guards, {9, 9}));
  EXPECT_FALSE(holds(guards, {9, 6}));
  EXPECT_FALSE(holds(guards, {8, 8}));
  EXPECT_FALSE(holds(guards, {0, 0}));
}

TEST(Guards, SolveForOneUnknown) {
  Guards guards;
  const Size a = guards.extent(guards.symbol(4));
  EXPECT_EQ(guards.pin(guards.extent(2 * a - 1)), 7);
  EXPECT_EQ(guards.resolve(a), 4);
}

}  // namespace
}  // namespace jitfuse::ir
