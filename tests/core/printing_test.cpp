#include <gtest/gtest.h>

#include <set>

#include "ir/builder.h"
#include "ir/printer.h"
#include "kernel/printer.h"
#include "support/text.h"

namespace jitfuse {
namespace {

using ir::DType;
using ir::Op;

TEST(MathPrinting, EveryPrimitivePrintsHalfBuilt) {
  std::set<std::string> seen;
  for (uint8_t number = 0; is_valid(static_cast<Op>(number)); ++number) {
    const auto op = static_cast<Op>(number);
    const std::string text = str(ir::Node{.op = op, .shape = {3}, .operands = {7, -1}});
    EXPECT_TRUE(text.starts_with(info(op).name + ' ') && text.ends_with(" : f32[3]")) << text;
    EXPECT_NE(text.find("t7, t-1"), std::string::npos) << text;
    EXPECT_TRUE(seen.insert(text).second) << text;
  }
}

TEST(MathPrinting, NodesWithMoreToSay) {
  const auto routine =
      std::make_shared<const ir::LibraryResult>(ir::Routine{ir::Convolution(), true});
  EXPECT_EQ(str(ir::Node{.op = Op::Constant, .constant = 1.5}), "constant 1.5 : f32[]");
  EXPECT_EQ(str(ir::Node{.op = Op::Load, .indices = {4}, .attribute = ir::BufferNumber(2)}),
            "load b2 [4] : f32[]");
  EXPECT_EQ(str(ir::Node{.op = Op::Concat, .operands = {0, 1}, .attribute = ir::AxisNumber(1)}),
            "concat t0, t1 along 1 : f32[]");
  EXPECT_EQ(
      str(ir::Node{
          .op = Op::Gather, .operands = {0, 1}, .indices = {0, 9}, .attribute = ir::AxisBits(2)}),
      "gather t0, t1 along 1 [0, 9] : f32[]");
  EXPECT_EQ(str(ir::Node{.op = Op::Library, .attribute = ir::ResultNumber(1), .library = routine}),
            "library convolution_backward.1 : f32[]");
}

TEST(MathPrinting, InvalidOnesPrint) {
  // NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange): that is the point
  EXPECT_EQ(str(ir::Node{.op = static_cast<Op>(255), .dtype = static_cast<DType>(99)}),
            "<invalid op 255> : <invalid dtype 99>[]");
  const ir::Program program{.stores = {{.value = 5, .buffer = 3}}};
  EXPECT_EQ(str(program), "Inputs:\nOutputs:\n  b3 = t5 in order ()\n%kernel_math {\n}\n");
  EXPECT_EQ(str(ir::Inline{program.graph, 5}), "t5");
}

TEST(MathPrinting, Inline) {
  ir::Graph graph;
  const ir::Value x = load(graph, 0, DType::F32, {}, 0);
  const ir::Id id = exp(-x).id;
  EXPECT_EQ(str(ir::Inline{graph, id}), "exp(neg(load b0 [0]))");
  EXPECT_EQ(str(ir::Inline{graph, id, 2}), str("exp(neg(t", x.id, "))"));
}

TEST(KernelPrinting, EveryStatementPrints) {
  using namespace kernel;  // NOLINT(google-build-using-namespace): the table names all of it
  const Team team{.reducers = 4};
  const std::vector<std::pair<Statement, std::string>> table{
      {Compute{0, Op::Add, DType::F32, {1, Literal{2.0}}}, "%0 = add.f32 %1, 2"},
      {Define{0, 5}, "%0 = 5"},
      {OpaqueZero{0}, "%0 = opaque zero"},
      {CheckIndex{0, 1, 9}, "%0 = check %1 < 9"},
      {Allocate{0, 4}, "allocate %0[4]"},
      {Assign{0, 1}, "%0 = %1"},
      {Load{0, 1, 2}, "%0 = %1[2]"},
      {Store{0, 2, 1}, "%0[2] = %1"},
      {Atomic{{0, 2, 1}}, "put_sum %0[2], %1"},
      {CountDown{0, 1, 2}, "%0 = count down %1[2]"},
      {Transfer{0, 1, 2, 3, 4}, "transfer 4: %0[1] <-> %2[3]"},
      {CopyBox{0, 1, 2, {3, 4, 5}, 128, 6, 7}, "%0[1] <- box of %2 at 3, 4, 5 for %6[7]"},
      {Boxes{Boxes::Do::Wait, 0, 2, 1}, "wait for phase 1 at %0[2]"},
      {For{.count = 4, .body = {Assign{1, 2}, Assign{3, 4}}}, "for %0 < 4: { %1 = %2; %3 = %4 }"},
      {Repeat{0, 9}, "repeat %0 < 9: {  }"},
      {If{1, 2, {Assign{1, 2}}, {Assign{3, 4}}}, "if 1 < 2: { %1 = %2 } else: { %3 = %4 }"},
      {Accumulate{0, 1, 2}, "%0[1] <- %2"},
      {Combine{Combine::Over::Cluster, {0, 1}, team},
       "cluster combine %0, %1 over 4 threads 1 apart in 1 blocks"},
      {Broadcast{true, {0}}, "grid send %0"},
      {Collect{{0}, team}, "grid collect %0 over 4 threads 1 apart in 1 blocks"},
      {Scan{0, 1, team}, "scan %0 from %1 over 4 threads 1 apart in 1 blocks"},
      {ClearTile{{}, 0}, "clear %0"},
      {MultiplyTiles{{}, 0, {1, 2}, {0, 0}},
       "%0 <- %1[0] times %2[0] on plain cores, as [row 16, column 16, k 64], K-major 1, 1"},
      {TotalTile{{}, 0, 1}, "%1 = total of %0"},
      {MultiplyResident{{}, 0, 1, 2, 3},
       "%0 = %1 times %2 and %3 as [block 1, row 1, column 4, k 4], split 1 ways, 0 of 1 chunks in "
       "registers"},
      {Sync{Sync::With::Grid}, "sync with grid"},
  };
  std::set<size_t> kinds;
  for (const auto& [statement, text] : table) {
    EXPECT_EQ(str(statement), text);
    kinds.insert(statement.index());
  }
  EXPECT_EQ(kinds.size(), std::variant_size_v<Statement::variant>);
}

TEST(KernelPrinting, IndentedWithNamesThatMayBeMissing) {
  kernel::Kernel whole;
  const kernel::Name x = whole.declare("x", kernel::Declaration::Kind::Value, DType::F32);
  const kernel::Statement statement =
      kernel::If{1, 2, {kernel::Assign{x, 7}}, {kernel::Assign{-1, x}}};
  EXPECT_EQ(str(kernel::Listing{whole, statement, 1}),
            "  if 1 < 2:\n    x_0 = <undeclared 7>\n  else:\n    <undeclared -1> = x_0\n");
}

}  // namespace
}  // namespace jitfuse
