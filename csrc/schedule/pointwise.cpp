#include "schedule/pointwise.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <ostream>

#include "ir/simplify.h"
#include "schedule/reach.h"
#include "support/text.h"

namespace jitfuse::schedule {
namespace {

using ir::Op;
using ir::Size;

constexpr int kWidestAccess = 16;
/// Below this many points a kernel ends in about the time of its launch, however it is written.
constexpr int64_t kSmall = 1 << 18;
/// The longest axis that is unrolled to turn a strided access into a wide one.
constexpr int64_t kLongestUnrolledAxis = 8;
/// What one thread may be given: instructions (they cost compile time), and bytes (registers).
constexpr int64_t kMostInstructions = 4096;
constexpr int64_t kMostBytes = 256;
/// A universal kernel has a parameter for each stride of each access.
constexpr size_t kMostUniversalStrides = 128;

/// A load, seen from the axes of a store.
struct Access {
  int bytes = 0;
  int buffer = 0;
  std::vector<int64_t> strides;  ///< 0 where the offset is not linear in the axis
  bool aligned = false;          ///< its first element is on a 16-byte boundary of the buffer
  bool streams = false;          ///< it reads about as many elements as there are points
};

/// What one point of a kernel does.
struct Work {
  std::vector<Access> loads;
  /// Axes whose coordinate alone picks the piece of a concatenation, and for each the greatest
  /// common divisor of the pieces' extents in bytes.
  std::map<int, int64_t> switched;
  int64_t instructions = 0;
};

Access describe(const ir::Node& load, const Visit& visit, const ir::Shape& shape,
                const ir::Guards& guards) {
  const Size offset = substitute(load.indices[0], visit.coordinates);
  Access access{bytes(load.dtype), load.tag, std::vector<int64_t>(shape.size())};
  int64_t repeats = 1;
  for (const Size& axis : axes_of(shape)) {
    const ir::Atom* variable = axis.atom();
    if (variable == nullptr) {
      continue;
    }
    repeats *= offset.mentions(*variable) ? 1 : guards.hint((*variable)->bound);
    for (ir::Term term : offset.terms()) {
      if (std::erase(term.factors, *variable) == 1 && !term.on_device()) {
        access.strides[(*variable)->id] += guards.hint(Size({term}));
      }
    }
  }
  const Size start = substitute(offset, std::vector<Size>(shape.size()));
  access.aligned = guards.hint(start) * access.bytes % kWidestAccess == 0;
  access.streams = repeats <= kLongestUnrolledAxis;
  return access;
}

Work survey(const ir::Program& program, const ir::Guards& guards) {
  Work work;
  std::set<Visit> counted;
  for (const ir::Store& store : program.stores) {
    for (const Visit& visit : reach(program.graph, store.value, guards)) {
      if (!counted.insert(visit).second) {
        continue;
      }
      const ir::Node& node = program.graph[visit.node];
      work.instructions += info(node.op).cost;
      if (node.op == Op::Load) {
        work.loads.push_back(describe(node, visit, program.graph[store.value].shape, guards));
      } else if (node.op == Op::Concat) {
        std::set<int> axes;
        visit.coordinates[node.tag].mentions([&](const ir::Atom& atom) {
          if (atom->kind == ir::Atom::Kind::Variable) {
            axes.insert(atom->id);
          }
          return false;
        });
        if (axes.size() == 1) {
          int64_t& grain = work.switched[*axes.begin()];
          for (const Size& bound : piece_bounds(program.graph, node)) {
            grain = std::gcd(grain, guards.hint(bound) * bytes(node.dtype));
          }
        }
      }
    }
  }
  return work;
}

bool has_varied(const Size& size, const History& history) {
  return size.mentions([&](const ir::Atom& atom) {
    return atom->kind == ir::Atom::Kind::Symbol && history.varied[atom->id];
  });
}

/// Whether a thread should own all of `axis`, which is short, and has `inside` points within it.
bool gains_by_unrolling(int axis, int64_t extent, int64_t inside, const Work& work) {
  constexpr int64_t kWarp = 32;
  if (work.switched.contains(axis) && inside < kWarp) {
    // Otherwise each lane would branch on its own.
    return work.switched.at(axis) * inside % kWidestAccess != 0;
  }
  // Interleaved on one side and planar on the other, like the channels of an image.
  return extent <= kLongestUnrolledAxis &&
         std::any_of(work.loads.begin(), work.loads.end(), [&](const Access& load) {
           const bool unit = load.strides[axis] == 1;
           const bool has_unit = std::count(load.strides.begin(), load.strides.end(), 1) > 0;
           return load.streams && load.strides[axis] != 0 && has_unit && unit != (inside == 1);
         });
}

std::vector<int> choose_unrolled(const ir::Program& program, const Work& work,
                                 const History& history, ir::Guards& guards) {
  const ir::Store& first = program.stores[0];
  const ir::Shape& shape = program.graph[first.value].shape;
  if (std::any_of(program.stores.begin(), program.stores.end(),
                  [&](const ir::Store& s) { return program.graph[s.value].shape != shape; })) {
    return {};
  }
  std::vector<int> unrolled;
  int64_t copies = 1;
  int64_t inside = 1;
  for (auto axis = first.order.rbegin(); axis != first.order.rend(); ++axis) {
    const int64_t extent = guards.hint(shape[*axis]);
    // The outermost axis is usually the batch, which is the first to change.
    const bool fixable =
        shape[*axis].constant() || (!has_varied(shape[*axis], history) && !history.exhausted &&
                                    inside * extent < guards.hint(product(shape)));
    const int64_t grown = work.switched.contains(*axis) ? 1 : extent;
    if (extent > 1 && fixable && copies * extent <= kLongestUnrolledConcat &&
        copies * grown * work.instructions <= kMostInstructions &&
        gains_by_unrolling(*axis, extent, inside, work)) {
      copies *= guards.pin(shape[*axis]);
      unrolled.push_back(*axis);
    }
    inside *= extent;
  }
  return unrolled;
}

/// 32 bits do unless a buffer or a value has 2^31 elements, less a margin for the last block.
ir::DType choose_index_type(const ir::Program& program, ir::Guards& guards) {
  constexpr int64_t kLimit = (int64_t{1} << 31) - (1 << 16);
  std::set<Size> extents;
  for (const ir::Buffer& buffer : program.buffers) {
    extents.insert(buffer.length);
  }
  for (ir::Id id = 0; id < program.graph.size(); ++id) {
    extents.insert(product(program.graph[id].shape));
  }
  const bool fits = std::all_of(extents.begin(), extents.end(),
                                [&](const Size& extent) { return guards.less(extent, kLimit); });
  return fits ? ir::DType::U32 : ir::DType::U64;
}

/// The widest type moves 16 bytes at a time, so that every access of a warp is contiguous.
void choose_work_per_thread(Pointwise& schedule, const ir::Program& program, const Work& work,
                            int64_t copies) {
  int widest = 1;
  int64_t read = 0;
  int64_t written = 0;
  bool narrow_loads = false;
  for (const Access& load : work.loads) {
    narrow_loads = narrow_loads || (load.streams && !load.aligned && schedule.unrolled.empty());
    widest = std::max(widest, load.streams ? load.bytes : 1);
    read += load.streams ? load.bytes : 0;
  }
  for (const ir::Store& store : program.stores) {
    widest = std::max(widest, bytes(program.buffers[store.buffer].dtype));
    written += bytes(program.buffers[store.buffer].dtype) * copies;
  }
  // The loads and instructions of all pieces are counted already.
  const bool switches = std::any_of(schedule.unrolled.begin(), schedule.unrolled.end(),
                                    [&](int axis) { return work.switched.contains(axis); });
  const int64_t repeats = switches ? 1 : copies;
  const auto affordable = [&](int64_t points) {
    return points * repeats * work.instructions <= kMostInstructions &&
           points * (read * repeats + written) <= kMostBytes;
  };
  // Where the unrolled axes are the stores' innermost, one point is already a run of elements. If
  // runs tile a wide access, a thread takes just one access: more would leave gaps in each store.
  const ir::Store& first = program.stores[0];
  const int64_t run =
      std::is_permutation(schedule.unrolled.begin(), schedule.unrolled.end(), first.order.rbegin())
          ? copies
          : 1;
  schedule.lanes = kWidestAccess / std::gcd(kWidestAccess, static_cast<int>(run) * widest);
  while (schedule.lanes > 1 && !affordable(schedule.lanes)) {
    schedule.lanes /= 2;
  }
  // One wide load from each thread covers the latency. Several narrow ones of the same lines do
  // not.
  if (narrow_loads && affordable(int64_t{2} * schedule.lanes)) {
    schedule.tiles = 2;
  }
  if (const char* e = std::getenv("X_LANES")) schedule.lanes = atoi(e);
  if (const char* e = std::getenv("X_TILES")) schedule.tiles = atoi(e);
  if (const char* e = std::getenv("X_THREADS")) schedule.threads = atoi(e);
}

}  // namespace

const char* refuse_together(const ir::Shape& a, const ir::Shape& b) {
  return product(a) == product(b) ? nullptr : "they have different numbers of elements";
}

Pointwise schedule_pointwise(const ir::Program& program, const DeviceProperties& /*device*/,
                             const History& history, ir::Guards& guards) {
  const Work work = survey(program, guards);
  const ir::Shape& shape = program.graph[program.stores[0].value].shape;
  Pointwise schedule;
  schedule.unrolled = choose_unrolled(program, work, history, guards);
  schedule.index_type = choose_index_type(program, guards);
  schedule.points = 1;
  for (const int axis : merged_axes(program.stores[0], schedule.unrolled)) {
    schedule.points = schedule.points * guards.resolve(shape[axis]);
  }
  const int64_t copies = guards.hint(product(shape)) / guards.hint(schedule.points);
  const size_t strides = (work.loads.size() + program.stores.size()) * (shape.size() + 1);
  schedule.universal =
      schedule.unrolled.empty() && strides <= kMostUniversalStrides &&
      (history.exhausted || (history.unsettled && guards.less(schedule.points, kSmall)));
  if (!schedule.universal) {
    choose_work_per_thread(schedule, program, work, copies);
  }
  return schedule;
}

std::vector<int> merged_axes(const ir::Store& store, const std::vector<int>& unrolled) {
  std::vector<int> axes = store.order;
  std::erase_if(axes, [&](int axis) { return std::count(unrolled.begin(), unrolled.end(), axis); });
  return axes;
}

std::ostream& operator<<(std::ostream& out, const Pointwise& schedule) {
  out << (schedule.universal ? "universal" : "pointwise") << ": " << schedule.points
      << " points as [block, tile " << schedule.tiles << ", thread " << schedule.threads
      << ", lane " << schedule.lanes << ']';
  if (!schedule.unrolled.empty()) {
    out << ", axes (" << join(schedule.unrolled) << ") unrolled";
  }
  return out << ", " << schedule.index_type << " indices";
}

}  // namespace jitfuse::schedule
