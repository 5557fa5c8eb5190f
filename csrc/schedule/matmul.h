#pragma once

#include <array>
#include <iosfwd>

#include "ir/guards.h"
#include "ir/program.h"
#include "schedule/domain.h"
#include "schedule/history.h"
#include "support/device_properties.h"

namespace jitfuse::schedule {

/// The part of a matmul that one block computes, and how its threads share the work.
struct Tile {
  /// Plain cores give each thread 4 by 4 sums, and tensor cores each warp up to 32 by 32.
  enum class Cores : uint8_t { Plain, Half, BFloat16, Tf32, Double };

  Cores cores = Cores::Plain;
  int rows = 16;
  int columns = 16;
  int k = 64;      ///< how much of K one stage holds
  int splits = 1;  ///< so many threads, or warps, take turns with the K of the same sums
  /// Of attention: how many elements a query has in a stage. Each warp then has 16 whole rows.
  int depth = 0;
  /// For each operand, whether its K runs along memory, or else its rows or columns do.
  std::array<bool, 4> k_major{true, true, true, true};

  /// Four warps share 64 rows of up to 128 columns, and a stage holds 128 bytes of K. In place of
  /// plain cores, these add three TF32 products.
  bool by_warpgroups = false;
  int lag = 0;  ///< for so many steps more, the cores may read a stage
  bool totals_by_column = false;
  /// Of a layer in a chain: the columns and the K that it uses of its one stage. Each warp then has
  /// 16 whole rows, and their left operand in registers.
  std::array<int, 2> used{};

  /// The threads that compute each sum once.
  int team() const;
  /// The elements from one row of the totals in shared memory to the next, and from one column.
  std::array<int, 2> pitches() const;
  int64_t totals() const {
    return int64_t{splits} * std::max(rows * pitches()[0], columns * pitches()[1]);
  }
  /// The floats into which warpgroups take the right operand of a stage apart.
  int64_t parts() const;
  bool is_layer() const { return used[0] > 0; }
  /// Whether tensor cores read the stages themselves.
  bool is_read_by_cores() const { return by_warpgroups && parts() == 0; }
};

/// How a window moves along one axis of an image.
struct Slide {
  int length = 1;
  int stride = 1;
  int padding = 0;
  int dilation = 1;

  /// From the image's last element to the last at which a window begins.
  int overhang() const { return padding - (length - 1) * dilation; }
};

/// An operand as the copy engine takes it, with the innermost axis first. That is a batch of
/// matrices, or one of images whose windows it gathers.
struct Boxed {
  Size offset;
  Shape extents;
  std::vector<Size> strides;  ///< but for the first, which is 1
  std::vector<Slide> slides;  ///< along an image's rows, and across them
};

/// Empty unless the copy engine can gather the windows of a `convolution` of so many `channels`,
/// which have so many `places`, and `width` along their last axis.
std::vector<Slide> slides_of(const ir::Convolution& convolution, int64_t channels, int64_t places,
                             int64_t width);

/// How a kernel covers a matmul and the pointwise work around it. A block brings its operands
/// through a ring of stages in shared memory, leaves the totals there, and stores from those.
struct TiledMatmul {
  /// How an operand gets into a stage.
  struct Feed {
    int vector_width = 1;
    bool asynchronous = false;   ///< it is copied as it is; otherwise threads compute it
    std::optional<Boxed> boxed;  ///< the copy engine does that
  };

  Tile tile;
  int threads = 256;
  int stages = 2;
  std::array<Feed, 4> feeds;
  bool stores_columns = false;  ///< neighbours in the first store belong to different rows
  int store_width = 1;
  int stores_at_once = 1;
  /// What is past the end is stored once more, so loads need no branch and are in flight together.
  bool repeats_stores = false;
  int resident_blocks = 0;  ///< if not 0, so many blocks are to fit on a multiprocessor
  /// One left operand serves the whole batch, so a tile's columns run on into the next matrix.
  bool joins_batch = false;
  bool shares_rows = false;  ///< neighbouring blocks do, or else their columns
};

/// Whether a matmul with this `left` operand can join its batch, and should.
bool gains_by_joining(const ir::Node& left, bool right_is_k_major, int64_t columns);

/// An operand that is `inner` where all of `excess` are 0, and else 0, as a convolution's windows.
struct Bordered {
  Id inner = 0;
  std::vector<Size> excess;
};

/// It has an excess only if that is the same for each wide access along the operand's `axis`.
Bordered without_border(const ir::Graph& graph, Id operand, int axis);

/// A kernel has one, unless it is a chain.
std::vector<Id> matmuls_of(const ir::Graph& graph);

/// If either has a matmul: why a `guest` cannot join a kernel that it perhaps `depends` on.
const char* matmul_refusal(const Cohort& guest, bool depends);

/// Accepts any kernel with a Matmul, at any size.
TiledMatmul schedule_matmul(const ir::Program& program, const DeviceProperties& device,
                            const History& history, Guards& guards);

/// The Matmul `id` of a chain, whose `tile` is given.
TiledMatmul schedule_layer(const ir::Program& program, Id id, const Tile& tile,
                           const DeviceProperties& device, const History& history, Guards& guards);

std::ostream& operator<<(std::ostream& out, const Tile& tile);
std::ostream& operator<<(std::ostream& out, const TiledMatmul& schedule);

}  // namespace jitfuse::schedule
