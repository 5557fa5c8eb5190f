#include <dlfcn.h>
#include <gtest/gtest.h>

#include <numeric>
#include <thread>

#include "ir/builder.h"
#include "runtime/executable.h"
#include "support/counters.h"
#include "support/process.h"
#include "support/settings.h"
#include "tests/core/failure_message.h"

namespace jitfuse::runtime {
namespace {

using device::emulator;
using device::gpu;
using ir::DType;

class MockDriver : public testing::Test {
 protected:
  void SetUp() override { configure({{"no_cache", "1"}}); }
  void TearDown() override { unsetenv("MOCK_FAILS"); }

  int ask(const char* name, int device = 0) const {
    return reinterpret_cast<int (*)(int)>(dlsym(mock_, name))(device);
  }

  static Launch compile(int device, const std::string& name) {
    Launch launch{.blocks = 1, .threads = 32};
    gpu(device).compile(
        std::array{device::CompileJob{
            name, "extern \"C\" __global__ void " + name + "() {}", {}, &launch.function}},
        process_settings());
    return launch;
  }

 private:
  void* mock_ = dlopen(MOCK_DRIVER, RTLD_NOW);
};

TEST_F(MockDriver, EachDeviceLoadsAndLaunchesInItsOwnContextFromAnyThread) {
  constexpr int kThreads = 6;
  constexpr int kLaunches = 50;
  {
    std::vector<std::jthread> threads;
    for (int thread = 0; thread < kThreads; ++thread) {
      threads.emplace_back([&, thread] {
        for (int at = 0; at < kLaunches * 3; ++at) {
          const Launch launch = compile((thread + at) % 3, "shared");
          launch.function->launch(launch, {}, nullptr);
        }
        EXPECT_EQ(ask("mock_contexts_pushed"), 0);
      });
    }
  }
  for (int device = 0; device < 3; ++device) {
    EXPECT_EQ(ask("mock_launches", device), kThreads * kLaunches);
    EXPECT_EQ(ask("mock_ptx_modules", device), device == 2 ? 1 : 0);
  }
}

TEST_F(MockDriver, AFailureHasTheCallTheErrorAndTheLog) {
  EXPECT_EQ(failure_message([] { gpu(3); }), "cuDeviceGet failed with CUDA_ERROR_INVALID_DEVICE");
  setenv("MOCK_FAILS", "cuModuleLoadDataEx", 1);
  EXPECT_EQ(failure_message([] { compile(1, "unloadable"); }),
            "cuModuleLoadDataEx failed with CUDA_ERROR_INVALID_PTX:\nthe driver's log");
  setenv("MOCK_FAILS", "cuLaunchKernel", 1);
  const Launch launch = compile(1, "unloadable");
  EXPECT_EQ(failure_message([&] { launch.function->launch(launch, {}, nullptr); }),
            "cuLaunchKernel failed with an unknown error");
  setenv("MOCK_FAILS", "cuInit", 1);
  EXPECT_EQ(failure_message([] { gpu(0); }), "cuInit failed with CUDA_ERROR_NO_DEVICE");
  EXPECT_EQ(ask("mock_contexts_pushed"), 0);
}

TEST_F(MockDriver, ALackOfMemoryLastsOnlyForOneTry) {
  setenv("MOCK_FAILS", "memory", 1);
  try {
    compile(1, "crowded");
    ADD_FAILURE();
  } catch (const Failure& failure) {
    EXPECT_FALSE(failure.is_permanent());
  }
  unsetenv("MOCK_FAILS");
  EXPECT_NE(compile(1, "crowded").function, nullptr);
}

class Heap : public Framework {
 public:
  void* allocate(int buffer, size_t bytes) override {
    return (held_[buffer] = std::vector<std::max_align_t>(bytes / sizeof(std::max_align_t) + 1))
        .data();
  }
  void release(int buffer) override { held_.erase(buffer); }
  void* provide(int /*buffer*/) override { return nullptr; }
  bool let_go(int /*buffer*/) override { return false; }
  void call(const LibraryStep& /*step*/, std::span<const int64_t> /*registers*/,
            std::span<void*> /*buffers*/) override {
    FAIL();
  }
  std::unique_ptr<Reservation> reserve(const Target& /*target*/, bool /*only_convolutions*/,
                                       int64_t /*largest*/) override {
    return nullptr;
  }

 private:
  std::map<int, std::vector<std::max_align_t>> held_;
};

/// Two kernels, the second of which reverses what the first has stored, at any length.
TEST(Executable, ThreadsShareItsCompilationsAndItsGraphs) {
  const ScratchFolder cache;
  configure({{"cache_dir", cache.file("cache")}});
  ir::Guards guards;
  const ir::Size n = guards.extent(guards.symbol(100));
  const ir::Size address = guards.symbol(1 << 12);
  const ir::Size at = axes_of(ir::Shape{n})[0];
  const auto step = [&](int from, int to, const ir::Size& index) {
    ir::Program program{.buffers = {{DType::F32, n, from == 0 ? address : 0}, {DType::F32, n, 0}}};
    program.stores.push_back({(load(program.graph, 0, DType::F32, {n}, index) * 2).id, 1, {0}});
    return fusion::Bundle{{program, {from, to}}};
  };
  ir::SizeProgram sizes(2);
  Executable executable({{{DType::F32, n, address}, {DType::F32, n, 0}, {DType::F32, n, 0}},
                         {step(0, 2, at), step(2, 1, n - 1 - at)}},
                        2, guards, emulator(), {std::vector(2, false)}, sizes);
  reset_counters();
  {
    std::vector<std::jthread> threads;
    for (int thread = 0; thread < 8; ++thread) {
      threads.emplace_back([&, thread] {
        for (int call = 0; call < 200;) {
          std::vector<float> input(2 + (call * 7 + thread) % 300);
          std::vector<float> output(input.size());
          std::iota(input.begin(), input.end(), 0.0F);
          std::vector<int64_t> registers{std::ssize(input),
                                         reinterpret_cast<intptr_t>(input.data())};
          registers.resize(sizes.registers());
          sizes.run(registers.data(), 0, sizes.length());
          std::array<void*, 3> buffers{input.data(), output.data()};
          Heap heap;
          if (!executable.run(registers, sizes.registers(), buffers, heap,
                              {process_settings(), std::bit_cast<void*>(intptr_t{thread % 3}),
                               nullptr, /*waits=*/thread > 5})) {
            std::this_thread::yield();
            continue;
          }
          ASSERT_EQ(output.front(), 4 * input.back());
          ++call;
        }
      });
    }
  }
  const auto all = counters();
  const std::map<std::string, int64_t> counted(all.begin(), all.end());
  EXPECT_EQ(counted.at("launches"), 8 * 200 * 2);
  EXPECT_GT(counted.at("replays"), 0);
}

}  // namespace
}  // namespace jitfuse::runtime
