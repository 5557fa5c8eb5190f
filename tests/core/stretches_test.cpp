#include "runtime/stretches.h"

#include <gtest/gtest.h>

#include "support/error.h"

namespace jitfuse::runtime {
namespace {

/// What has been done with its graphs, and what it refuses.
struct Ledger {
  int made = 0;
  int changes = 0;
  std::vector<int64_t> launched;  ///< the blocks of each launch
  bool rejects_changes = false;
  bool rejects_graphs = false;
};

class NotingGraph : public CommandGraph {
 public:
  explicit NotingGraph(Ledger& ledger) : ledger_(ledger) { ++ledger.made; }

  void add(const Launch& launch, std::span<const Argument> /*arguments*/) override {
    blocks_.push_back(launch.blocks);
  }
  void finish() override { ensure(!ledger_.rejects_graphs, "no graph"); }
  void change(size_t number, const Launch& launch, std::span<const Argument> /*all*/) override {
    ensure(!ledger_.rejects_changes, "no change");
    blocks_[number] = launch.blocks;
    ++ledger_.changes;
  }
  void launch(void* /*stream*/) override { ledger_.launched = blocks_; }
  void add(const Copy& /*copy*/) override { FAIL(); }
  void change(size_t /*number*/, const Copy& /*copy*/) override { FAIL(); }
  void capture(std::function<void()> /*work*/, void* /*stream*/) override { FAIL(); }

 private:
  Ledger& ledger_;
  std::vector<int64_t> blocks_;
};

class StretchesTest : public testing::Test, Target {
 protected:
  StretchesTest() : Target(DeviceProperties{}) {}

  /// Three launches, of which the second has so many `blocks`.
  bool replay(int64_t blocks) {
    Launches launches;
    for (const int64_t each : {int64_t{1}, blocks, int64_t{3}}) {
      launches.push({.blocks = each}, std::vector<Argument>(2), description_);
    }
    return stretches_.replay(0, launches, *this, nullptr, process_settings());
  }
  Ledger& ledger() { return *ledger_; }

 private:
  std::unique_ptr<CommandGraph> make_graph() const override {
    return std::make_unique<NotingGraph>(*ledger_);
  }
  std::string identity() const override { return ""; }
  std::string recipe(const device::CompileJob& /*job*/) const override { return ""; }
  std::string build(const device::CompileJob& /*job*/) const override { return ""; }
  std::unique_ptr<device::Function> load(const std::string& /*name*/,
                                         const std::string& /*image*/) override {
    return nullptr;
  }
  bool caches_by_default() const override { return false; }

  std::unique_ptr<Ledger> ledger_ = std::make_unique<Ledger>();
  Description description_{kernel::Kernel(), {}, DeviceProperties()};
  Stretches stretches_;
};

TEST_F(StretchesTest, OneGraphServesEverySizeAndOnlyWhatDiffersIsPatched) {
  EXPECT_FALSE(replay(10));
  EXPECT_TRUE(replay(20) && replay(30) && replay(30));
  EXPECT_EQ(ledger().launched, (std::vector<int64_t>{1, 30, 3}));
  EXPECT_EQ(std::pair(ledger().made, ledger().changes), std::pair(1, 1));
}

TEST_F(StretchesTest, ARejectedPatchLaunchesNothingAndALaterCallIsRecordedAnew) {
  EXPECT_TRUE(!replay(10) && replay(10));
  ledger().rejects_changes = true;
  EXPECT_FALSE(replay(20));
  EXPECT_EQ(ledger().launched[1], 10);
  EXPECT_TRUE(!replay(20) && replay(20));
  EXPECT_EQ(ledger().launched[1], 20);
}

TEST_F(StretchesTest, AGraphThatCannotBeMadeIsTriedOnce) {
  ledger().rejects_graphs = true;
  for (int call = 0; call < 6; ++call) {
    EXPECT_FALSE(replay(10));
  }
  EXPECT_EQ(ledger().made, 1);
}

}  // namespace
}  // namespace jitfuse::runtime
