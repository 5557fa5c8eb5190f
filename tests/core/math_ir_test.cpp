#include <gtest/gtest.h>

#include <cmath>

#include "ir/builder.h"
#include "ir/precision.h"
#include "ir/printer.h"
#include "ir/verifier.h"
#include "tests/core/failure_message.h"

namespace jitfuse::ir {
namespace {

using testing::IsSubstring;

struct MathIr : testing::Test {
  Value input(DType dtype) {
    program.buffers.push_back({dtype, 6, 0});
    return load(program.graph, static_cast<int>(program.buffers.size() - 1), dtype, {6},
                Size::variable(0, 6));
  }

  void output(Value value) {
    program.stores.push_back({value.id, static_cast<int>(program.buffers.size()), {0}});
    program.buffers.push_back({value.dtype(), 6, 0});
  }

  Program program;
};

TEST_F(MathIr, EqualValuesAreOneNode) {
  const Value x = input(DType::F32);
  EXPECT_EQ(exp(x * 2).id, exp(x * 2).id);
  EXPECT_EQ((x + NAN).id, (x + NAN).id);
  EXPECT_NE((x + 0.0).id, (x + -0.0).id);
}

TEST_F(MathIr, ViewsCompose) {
  const Value x = exp(input(DType::F32));
  const Value reversed = reindex(x, {6}, {5 - Size::variable(0, 6)});
  EXPECT_EQ(reindex(reversed, {6}, {5 - Size::variable(0, 6)}).id, x.id);
}

TEST_F(MathIr, PrintsWhatTheStoresNeed) {
  const Value x = input(DType::F32);
  tanh(x);
  output(x < 0.1);
  EXPECT_EQ(str(program), R"(Inputs:
  b0 : f32[6]
Outputs:
  b1 = t3 in order (0)
%kernel_math {
  t0 = load b0 [i0] : f32[6]
  t2 = constant 0.1 : f32[]
  t3 = lt t0, t2 : bool[6]
}
)");
}

TEST_F(MathIr, VerifierNamesTheNodeAndItsFault) {
  const Value x = input(DType::F32);
  const Value n = input(DType::I32);
  EXPECT_EQ(failure_message([&] { x + n; }),
            "invalid math IR: `add t0, t1 : i32[6]` has operands of different dtypes");
  EXPECT_PRED_FORMAT2(IsSubstring, "a dtype that it does not take",
                      failure_message([&] { exp(n); }));
  EXPECT_PRED_FORMAT2(IsSubstring, "another shape",
                      failure_message([&] { x + broadcast(x, {2, 6}); }));
  EXPECT_PRED_FORMAT2(IsSubstring, "an axis that it does not have",
                      failure_message([&] { reindex(x, {6}, {Size::variable(1, 6)}); }));
  program.stores.push_back({x.id, 1, {0}});
  EXPECT_PRED_FORMAT2(IsSubstring, "no buffer of its dtype",
                      failure_message([&] { verify(program); }));
}

TEST_F(MathIr, OnlyObservedRoundingIsKept) {
  const Value x = widen(input(DType::BF16));
  const auto rounded = [](Value value) { return narrow(value, DType::BF16); };
  output(rounded(widen(rounded(x * x)) + widen(rounded(tanh(x)))));
  output(widen(rounded(exp(x))) < 2);
  const std::string text = str(settle_precision(program));
  for (const char* wanted : {"= fma ", "= fast_tanh ", "= exp ", "= cast "}) {
    EXPECT_PRED_FORMAT2(IsSubstring, wanted, text);
  }
  EXPECT_PRED_FORMAT2(testing::IsNotSubstring, "= mul ", text);
}

}  // namespace
}  // namespace jitfuse::ir
