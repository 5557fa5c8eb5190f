#pragma once

// The kernel IR: one thread's program, with every loop, branch, index and access explicit.

#include <map>
#include <variant>

#include "ir/primitive.h"
#include "ir/size.h"
#include "schedule/matmul.h"
#include "schedule/recurrence.h"

namespace jitfuse::kernel {

/// A declaration's number. In an index, it is the id of an `Size` variable.
using Name = int;

constexpr const char* kBlockIndex = "blockIdx.x";
constexpr const char* kThreadIndex = "threadIdx.x";

struct Declaration {
  enum class Kind : uint8_t {
    Value,    ///< a parameter or a local
    Builtin,  ///< blockIdx.x and the like
    Input,    ///< a pointer to global memory
    Output,
    Array,        ///< in registers
    Divisor,      ///< a parameter that divides by multiplying
    Shared,       ///< an array in shared memory
    Accumulator,  ///< an array of partial results of `reduction`
    Map,          ///< a parameter: an input as the copy engine takes it
    Workspace,    ///< a parameter: global memory through which blocks exchange partial results
  };
  /// How much an Accumulator takes in.
  enum class Intake : uint8_t {
    Usual,
    Long,  ///< a sum of float32 values that keeps more digits than they have
    Step,  ///< a Deviation of a few unrolled values, of which those that count come first
  };
  std::string spelling;
  Kind kind = Kind::Value;
  DType dtype = DType::F32;
  Op reduction = Op::Sum;
  Intake intake = Intake::Usual;
  /// An Input or Output whose buffer the kernel both reads and writes, or writes only in part.
  bool aliased = false;

  bool operator==(const Declaration&) const = default;
};

struct Literal {
  ir::Number number;
  DType dtype = DType::F32;
};

using Operand = std::variant<Name, Literal>;

using Kind = Declaration::Kind;

struct Statement;
using Block = std::vector<Statement>;

/// A pointwise primitive. `dtype` differs from the result's only in a cast that rounds to 16 bits.
struct Compute {
  Name result = 0;
  Op op = Op::Cast;
  DType dtype = DType::F32;
  std::vector<Operand> operands;
};

/// Names an index.
struct Define {
  Name result = 0;
  Size index;
};

/// Zero, which the compiler cannot know. Added to an index, it keeps the arithmetic on that index
/// from being done early and held in registers.
struct OpaqueZero {
  Name result = 0;
};

/// Makes an index of `value`. One that is not below `extent` is an assertion on the device.
struct CheckIndex {
  Name result = 0;
  Operand value;
  Size extent;
  std::string culprit;  ///< the operator that the message names
};

/// Declares an array, or with a count of 0 a value that branches assign. A shared array begins
/// `offset` bytes into the block's shared memory, and has a count of 0 if that is not fixed.
struct Allocate {
  Name result = 0;
  int64_t count = 0;
  Size offset;
};

/// To a value that was allocated, or from one parameter to another.
struct Assign {
  Name target = 0;
  Operand value;
};

/// One element of global memory or of an array. 16-bit floats are converted on the way.
struct Load {
  Name result = 0;
  Name memory = 0;
  Size index;
};

struct Store {
  Name memory = 0;
  Size index;
  Operand value;
};

/// Updates an element of an Output as `put` does, while other threads may do the same.
struct Atomic {
  Store store;
  Op put = Op::PutSum;
};

/// Takes 1 from an element of an Output atomically, and gives what is left.
struct CountDown {
  Name result = 0;
  Name memory = 0;
  Size index;
};

/// `count` consecutive elements, in one aligned access, between an array and memory: from an Input
/// or Shared, or to an Output. From an Input into Shared it is asynchronous, until `Sync` waits.
struct Transfer {
  Name array = 0;
  Size array_index;
  Name memory = 0;
  Size index;
  int count = 1;
  /// For a transfer of several accesses' length that continues the previous thread's: the shared
  /// array through which the warp reorders them, so that each of its accesses is contiguous.
  std::optional<Name> staging;
  bool adds = false;  ///< atomically, to an Output of float32
  /// An asynchronous one gives zeros unless the first of each pair is the smaller.
  std::vector<std::pair<Size, Size>> conditions;
};

/// Has the copy engine bring a box of a Map to shared memory, and then tell a barrier.
struct CopyBox {
  Name array = 0;
  Size array_index;
  Name map = 0;
  std::vector<Size> corner;  ///< for images, followed by a place in the window
  int bytes = 0;
  Name barriers = 0;
  Size barrier;
};

/// Sets a barrier up for `value` boxes in each phase, or waits for the end of a phase of that
/// parity.
struct Boxes {
  enum class Do : uint8_t { Expect, Wait };
  Do what = Do::Wait;
  Name barriers = 0;
  Size barrier;
  Size value;
};

/// A loop that is unrolled.
struct For {
  enum class Over : uint8_t { Unroll, Vector };
  Over over = Over::Vector;
  Name index = 0;
  int count = 1;
  Block body;
  /// A variable that counts the threads of whole warps, if the accesses in `body` may be staged.
  Size across_warp;

  Size variable() const { return Size::variable(index, count); }
};

/// A loop that is not.
struct Repeat {
  Name index = 0;
  Size count;
  Block body;
};

/// Adds a value, or the same element of another accumulator, if `left < right`.
struct Accumulate {
  Name accumulator = 0;
  Size index;
  Operand value;
  Size left = 0;
  Size right = 1;
};

/// The threads that share a row: in each of `parts` blocks, `reducers` that are `stride` apart.
struct Team {
  int reducers = 1;
  int stride = 1;
  int rows = 1;  ///< the length of each accumulator
  Size part;
  Size parts = 1;
};

/// Where a team's blocks meet in the workspace, in bytes.
struct Meeting {
  Name workspace = 0;
  Size counter;
  Size partials;
};

/// Combines a group of accumulators over a team, in a fixed order. Over a block or a cluster every
/// thread gets the totals. Over the grid only the block that comes last does, and `last` says so.
struct Combine {
  enum class Over : uint8_t { Block, Cluster, Grid };
  Over over = Over::Block;
  std::vector<Name> accumulators;
  Team team;
  Name scratch = 0;
  bool everyone = true;  ///< otherwise only the first reducer needs a block's totals
  Meeting meeting;
  Name last = 0;
};

/// Hands the totals of a grid-wide `Combine` to the other blocks. A grid-wide `Sync` goes between
/// sending and receiving.
struct Broadcast {
  bool sends = false;
  std::vector<Name> accumulators;
  Team team;
  Meeting meeting;
};

/// Gives each thread of a team a share of one record from each of `parts` blocks, which have sent
/// them `pitch` bytes apart before a grid-wide `Sync`.
struct Collect {
  std::vector<Name> accumulators;
  Team team;
  Meeting meeting;
  int64_t pitch = 0;
};

/// Replaces `values` by running sums across the vector and the team, which continue from `carry`.
struct Scan {
  Name values = 0;
  Name carry = 0;
  Team team;
  Name scratch = 0;
};

/// Gives this thread's `sums` of a tile their first values.
struct ClearTile {
  schedule::Tile tile;
  Name sums = 0;
};

/// Adds this thread's share of the product of two operands in shared memory to its `sums`. They
/// begin `offsets` into their arrays, and are swizzled as `Panel` in device/matmul.cuh says.
struct MultiplyTiles {
  schedule::Tile tile;
  Name sums = 0;
  std::vector<Name> operands;  ///< as those of its Matmul, and then the tile's parts
  std::vector<Size> offsets;
  double scale = 1;  ///< of attention's scores
};

/// The place of 16-byte chunk number `chunk` in such an operand, with `per_line` to a line.
Size swizzled_chunk(const Size& chunk, int per_line);

/// The same for a 16-bit operand of warpgroups. Each 8 chunks of its `lines` are a slab, in which a
/// chunk's number is XORed with its line's.
Size group_chunk(const Size& chunk, int per_line, int lines);

/// Adds up the `sums` of a block's threads, and leaves each element of the tile in `totals`.
struct TotalTile {
  schedule::Tile tile;
  Name sums = 0;
  Name totals = 0;
};

/// Multiplies the block's `row` with a matrix that its cluster holds, partly `kept` in registers
/// and partly `staged`. All else is in shared memory. It waits for the block before and after.
struct MultiplyResident {
  schedule::Resident matrix;
  Name product = 0;
  Name row = 0;
  Name kept = 0;
  Name staged = 0;
  Name scratch = 0;
  Name barriers = 0;
  Size step;  ///< how often it has run before
};

/// Waits for other threads, or for this thread's asynchronous transfers. Warpgroups are the block,
/// whose tensor cores then see its shared memory too.
struct Sync {
  enum class With : uint8_t { Transfers, Block, Cluster, Grid, Warpgroups };
  With with = With::Block;
  Size parts;  ///< of the grid
  Meeting meeting;
  /// The transfers since the previous wait are a batch, and so many batches may still be under way.
  int pending = 0;
};

/// Tests `left < right`.
struct If {
  Size left;
  Size right;
  Block then;
  Block otherwise;
  bool uniform = false;  ///< all threads of a block go the same way
};

struct Statement : std::variant<Compute, Define, OpaqueZero, CheckIndex, Allocate, Assign, Load,
                                Store, Atomic, CountDown, Transfer, CopyBox, Boxes, For, Repeat, If,
                                Accumulate, Combine, Broadcast, Collect, Scan, ClearTile,
                                MultiplyTiles, TotalTile, MultiplyResident, Sync> {
  using variant::variant;
  variant& get() { return *this; }
  const variant& get() const { return *this; }
};

/// What the host passes: a buffer of the kernel's program, or else `value`.
struct Parameter {
  Name name = 0;
  int buffer = -1;
  Size value;  ///< for a floating dtype, the bits of a double
};

/// The tensor that a Map parameter stands for.
struct TensorMap {
  Name name = 0;
  int lines = 0;  ///< of a box
  schedule::Boxed tensor;
};

struct Kernel {
  std::string name;
  std::vector<std::string> comments;
  std::vector<Declaration> declarations;
  std::vector<Parameter> parameters;
  std::vector<TensorMap> maps;
  DType index_type = DType::U32;
  Size blocks;
  int threads = 1;
  int cluster = 1;
  /// If not 0, the registers must allow so many blocks on a multiprocessor at once.
  int resident_blocks = 0;
  bool cooperative = false;  ///< blocks wait for each other, so all must be resident
  /// It may be started before the kernel in front of it has ended, and first of all waits for that.
  bool starts_early = false;
  /// Before that, it asks the L2 cache for so many bytes of each of these inputs.
  std::vector<std::pair<Name, Name>> prefetches;
  /// How many consecutive blocks have threads that wait for each other; 0 if no thread ever waits.
  Size together;
  Size shared_bytes;
  Size workspace_bytes;
  Size counter_bytes;  ///< at the start of the workspace, which must be zero
  Block body;

  /// An empty kernel whose new names differ from all of this one's, so that the two can be merged.
  Kernel sibling() const;

  /// Declares a shared array in `block`, after those that exist.
  Name allocate_shared(const std::string& stem, DType dtype, const Size& count, Block& block);

  /// A new name: `stem` and a number, or just `stem` for a builtin.
  Name declare(const std::string& stem, Declaration::Kind kind, DType dtype);
  /// Makes the first builtin block index an ordinary value, which the caller must define.
  Name rename_block_index(std::string spelling);
  const Declaration& operator[](Name name) const { return declarations[name]; }
  DType dtype(const Operand& operand) const;

 private:
  std::map<std::string, int> numbers_;
};

/// The indices that a statement itself uses, and the blocks in it.
std::vector<Size*> indices_of(Statement& statement);
std::vector<Block*> blocks_of(Statement& statement);

}  // namespace jitfuse::kernel
