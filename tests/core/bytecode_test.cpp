// Programs that are written through the builder alone, with no TorchScript, and run in the
// emulator.

#include <ATen/ops/rand.h>
#include <gtest/gtest.h>
#include <torch/csrc/autograd/autograd.h>

#include "bytecode/builder.h"
#include "region/region.h"
#include "support/counters.h"
#include "tests/core/failure_message.h"

namespace jitfuse {
namespace {

using Values = BytecodeBuilder::Values;

int call(BytecodeBuilder& b, const char* name, const char* overload, const Values& arguments) {
  return b.call(c10::Dispatcher::singleton().findSchemaOrThrow(name, overload), arguments)[0];
}

int64_t counted(const std::string& name) {
  const auto all = counters();
  return std::map(all.begin(), all.end()).at(name);
}

class Built : public testing::Test {
 protected:
  void SetUp() override {
    configure({{"strict", "1"}, {"no_cache", "1"}});
    reset_counters();
  }
};

/// for _ in range(n): x = tanh(x * w) if squashes else x * w
Bytecode recurrence() {
  BytecodeBuilder b;
  const Values in{b.input("x"), b.input("w"), b.input("n"), b.input("squashes")};
  const int goes_on = b.constant(true);
  return b.finish(b.loop({in[2], goes_on, in[0]}, [&](const Values& state) {
    const int scaled = call(b, "aten::mul", "Tensor", {state[1], in[1]});
    const Values next = b.branch(in[3], 1, [&](bool taken) {
      return Values{taken ? call(b, "aten::tanh", "", {scaled}) : scaled};
    });
    return Values{goes_on, next[0]};
  }));
}

TEST_F(Built, ALoopIsOneKernelForwardAndOneBackward) {
  const at::Tensor x = at::rand({5, 8}).requires_grad_();
  const at::Tensor w = at::rand({5, 8}).requires_grad_();
  const auto region = make_region(recurrence());
  Stack stack{x, w, 2, true};
  region(stack, State::Emulating);
  ASSERT_EQ(stack.size(), 1);
  const at::Tensor want = x.mul(w).tanh().mul(w).tanh();
  EXPECT_TRUE(stack[0].toTensor().allclose(want));
  EXPECT_EQ(counted("launches"), 1);

  const at::Tensor incoming = at::rand({5, 8});
  const Tensors got = torch::autograd::grad({stack[0].toTensor()}, {x, w}, {incoming});
  const Tensors expected = torch::autograd::grad({want}, {x, w}, {incoming});
  EXPECT_TRUE(got[0].allclose(expected[0]));
  EXPECT_TRUE(got[1].allclose(expected[1]));
  EXPECT_EQ(counted("launches"), 2);
  EXPECT_EQ(counted("fallbacks") + counted("cuts"), 0);
}

TEST_F(Built, TheBytecodeRunsAFallbackItself) {
  const at::Tensor x = at::rand({3});
  Stack stack{"below", x, x, 3, false};
  make_region(recurrence())(stack, State::Off);
  ASSERT_EQ(stack.size(), 2);
  EXPECT_TRUE(stack[1].toTensor().equal(x.mul(x).mul(x).mul(x)));
  EXPECT_EQ(counted("fallbacks"), 1);
  EXPECT_EQ(counted("launches"), 0);
}

TEST_F(Built, AnOpaqueCallRunsOnceBetweenTwoPlansEvenUnderVerification) {
  int calls = 0;
  BytecodeBuilder b;
  const int before = call(b, "aten::exp", "", {b.input("x")});
  const auto flip = [&](Stack& stack) {
    ++calls;
    stack.back() = stack.back().toTensor().flip(0);
  };
  const int flipped = b.call_opaque("flip", flip, {before}, 1)[0];
  const at::Tensor x = at::rand({7});
  Stack stack{x};
  make_region(b.finish({call(b, "aten::sin", "", {flipped})}),
              RegionSettings(SettingTexts{{"verify", "1"}}))(stack, State::Emulating);
  EXPECT_TRUE(stack[0].toTensor().allclose(x.exp().flip(0).sin()));
  EXPECT_EQ(calls, 1);
  EXPECT_EQ(counted("launches"), 2);
  EXPECT_EQ(counted("cuts"), 1);
  EXPECT_EQ(counted("fallbacks"), 0);
}

TEST_F(Built, AnErrorKeepsItsTypeAndShowsTheUsersLine) {
  BytecodeBuilder b;
  const int x = b.input("x");
  b.locate({std::make_shared<const std::function<SourceLine()>>(
      [] { return SourceLine{"model.py", 12, "x.select(4, 0)"}; })});
  const auto region =
      make_region(b.finish({call(b, "aten::select", "int", {x, b.constant(4), b.constant(0)})}));
  Stack stack{at::rand({3})};
  try {
    region(stack, State::Emulating);
    ADD_FAILURE();
  } catch (const c10::IndexError& error) {
    EXPECT_EQ(error.context(), std::vector<std::string>{"at model.py:12: x.select(4, 0)"});
  }
}

TEST_F(Built, TheBuilderNamesWhatIsWrong) {
  BytecodeBuilder b;
  const int x = b.input("x");
  EXPECT_EQ(failure_message([&] { call(b, "aten::add", "Tensor", {x, x}); }),
            "aten::add takes 3 arguments, and is given 2");
  EXPECT_EQ(failure_message([&] { b.finish({5}); }),
            "a program uses the value 5, which it has not made");
}

TEST_F(Built, ARegionsOwnSettingsLieOverThoseOfTheProcessAndReachNoOther) {
  const RegionSettings own(SettingTexts{{"max_threads", " 64 "}, {"strict", "off"}});
  configure({{"strict", "1"}, {"sync", "Yes"}});
  EXPECT_EQ(own.current().max_threads, 64);
  EXPECT_FALSE(own.current().strict);
  EXPECT_TRUE(own.current().sync);
  EXPECT_EQ(RegionSettings().current().max_threads, std::nullopt);
  EXPECT_THROW(RegionSettings(SettingTexts{{"max_threads", "3"}}), std::invalid_argument);
  EXPECT_THROW(RegionSettings(SettingTexts{{"dump_file", "log"}}), std::invalid_argument);
}

}  // namespace
}  // namespace jitfuse
