#include <gtest/gtest.h>

#include <array>
#include <cmath>

#include "codegen/cuda_codegen.h"
#include "codegen/preamble.h"
#include "compile/driver.h"
#include "compile/generated.h"
#include "device/target.h"
#include "ir/builder.h"
#include "kernel/printer.h"
#include "kernel/verifier.h"
#include "tests/core/failure_message.h"

namespace jitfuse::kernel {
namespace {

using ir::DType;
using ir::Size;
using testing::IsNotSubstring;
using testing::IsSubstring;
using Kind = Declaration::Kind;

/// The kernel for `x[rows, width] + y[width]` in half, with `x` at `address`.
std::string bias_kernel(int64_t width, int64_t address) {
  ir::Guards traced;
  const ir::Shape shape{traced.extent(traced.symbol(4096)), traced.extent(traced.symbol(width))};
  ir::Program program;
  program.buffers = {{DType::F16, product(shape), traced.symbol(address)},
                     {DType::F16, shape[1], 0},
                     {DType::F16, product(shape), 0}};
  const std::vector<Size> at = axes_of(shape);
  const ir::Value x = load(program.graph, 0, DType::F16, shape, at[0] * shape[1] + at[1]);
  const ir::Value y = load(program.graph, 1, DType::F16, shape, at[1]);
  program.stores = {{narrow(widen(x) + widen(y), DType::F16).id, 2, {0, 1}}};
  ir::Guards guards(traced.symbols());
  const fusion::Bundle bundle{{program, {0, 1, 2}}};
  return compile::generate(bundle, false, {process_settings(), {}, {std::vector(3, false)}, guards})
      .kernels.at(0)
      .job.source;
}

TEST(Vectorize, AlignedAccessesAreSixteenBytesWide) {
  const std::string source = bias_kernel(1024, 256);
  for (const char* wanted :
       {"load<half, 8>(loaded_0, in_0", "load<half, 8>(loaded_1, in_1", "store<half, 8>"}) {
    EXPECT_PRED_FORMAT2(IsSubstring, wanted, source);
  }
}

TEST(Vectorize, AnOddWidthCostsOnlyTheBroadcastOperandItsWidth) {
  const std::string source = bias_kernel(1023, 256);
  EXPECT_PRED_FORMAT2(IsSubstring, "load<half, 8>(loaded_0, in_0", source);
  EXPECT_PRED_FORMAT2(IsNotSubstring, "loaded_1", source);
}

TEST(Vectorize, AMisalignedAddressGetsTheWidthThatItAllows) {
  EXPECT_PRED_FORMAT2(IsSubstring, "load<half, 2>(loaded_0 + 6, in_0", bias_kernel(1024, 260));
}

TEST(Preamble, HoldsOnlyWhatIsUsed) {
  const std::string preamble = codegen::preamble_for("integer_gcd(a, b) // half");
  for (const char* wanted : {"T integer_gcd(", "T wrapping_abs(", "T truncating_mod("}) {
    EXPECT_PRED_FORMAT2(IsSubstring, wanted, preamble);
  }
  EXPECT_PRED_FORMAT2(IsNotSubstring, "half", preamble);
}

/// `out[thread] = in[thread + shift]`, on two threads.
struct Shift : testing::Test {
  Kernel make(int64_t shift, int count = 0) {
    Kernel kernel;
    kernel.name = "shift";
    kernel.blocks = 1;
    kernel.threads = 2;
    const Size thread = Size::variable(kernel.declare("threadIdx.x", Kind::Builtin, DType::U32), 2);
    const Name in = kernel.declare("in", Kind::Input, DType::F32);
    const Name out = kernel.declare("out", Kind::Output, DType::F32);
    const Name x = kernel.declare("x", Kind::Value, DType::F32);
    kernel.parameters = {{in, 0}, {out, 1}};
    kernel.body = {Load{x, in, thread + shift}, Store{out, thread, x}};
    if (count > 0) {
      const Name array = kernel.declare("array", Kind::Array, DType::F32);
      kernel.body.insert(kernel.body.end(), {Allocate{array, 2}, Transfer{array, 0, in, 1, count}});
    }
    return kernel;
  }

  void run(const Kernel& kernel) {
    const std::array<device::Argument, 2> arguments{
        {{reinterpret_cast<uintptr_t>(input.data()), input.size()},
         {reinterpret_cast<uintptr_t>(output.data()), output.size()}}};
    device::Launch launch{.blocks = 1, .threads = 2};
    device::emulator().compile(
        std::array{device::CompileJob{
            kernel.name, codegen::generate_cuda(kernel, 1), {}, &launch.function}},
        process_settings());
    launch.function->launch(launch, arguments, nullptr);
  }

  alignas(16) std::array<float, 4> input{1, 2, 3, 4};
  std::array<float, 3> output{};
};

TEST_F(Shift, Prints) {
  EXPECT_EQ(str(make(1)), R"(kernel shift on 1 blocks of 2 threads
  parameter in_0 = b0
  parameter out_0 = b1
  x_0 = in_0[threadIdx.x + 1]
  out_0[threadIdx.x] = x_0
)");
}

TEST_F(Shift, VerifierNamesTheStatementAndItsFault) {
  Kernel kernel = make(1);
  std::swap(kernel.body[0], kernel.body[1]);
  EXPECT_EQ(failure_message([&] { verify(kernel); }),
            "invalid kernel IR: `out_0[threadIdx.x] = x_0` uses a name that is not defined there");
  EXPECT_PRED_FORMAT2(IsSubstring, "past the end", failure_message([&] { verify(make(0, 4)); }));
  kernel.body = {Assign{99, 7}};
  EXPECT_PRED_FORMAT2(IsSubstring, "<undeclared 99>", failure_message([&] { verify(kernel); }));
}

TEST_F(Shift, EmulatorPoisonsWhatIsNotWritten) {
  run(make(2));
  EXPECT_EQ(output[1], 4);
  EXPECT_TRUE(std::isnan(output[2]));
}

TEST_F(Shift, EmulatorCatchesStrayAndMisalignedAccesses) {
  EXPECT_EQ(failure_message([&] { run(make(3)); }),
            "the emulator caught a stray access to element 4 of parameter 0");
  EXPECT_PRED_FORMAT2(IsSubstring, "a misaligned access",
                      failure_message([&] { run(make(0, 2)); }));
}

}  // namespace
}  // namespace jitfuse::kernel
