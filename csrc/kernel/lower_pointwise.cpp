#include "kernel/lower_pointwise.h"

#include <algorithm>
#include <cctype>

#include "ir/simplify.h"
#include "kernel/evaluator.h"
#include "support/text.h"

namespace jitfuse::kernel {
namespace {

using ir::Size;
using Kind = Declaration::Kind;

/// The letters and digits of an operator's name. Nothing else may enter the source.
std::string identifier(std::string name) {
  std::replace_if(
      name.begin(), name.end(), [](unsigned char c) { return std::isalnum(c) == 0; }, ' ');
  return join(words(name), "_");
}

class Lowering {
 public:
  Lowering(const ir::Program& program, const schedule::Pointwise& schedule, ir::Guards& guards)
      : program_(program), schedule_(schedule), evaluator_(program, kernel_, guards) {
    kernel_.index_type = schedule.index_type;
    kernel_.threads = schedule.threads;
    thread_ = builtin("threadIdx.x", schedule.threads);
    block_ = builtin("blockIdx.x", 0);
    if (schedule.index_type == ir::DType::U64) {
      block_ = define("block", block_, 0, kernel_.body);
    }
  }

  Kernel run() {
    const Size& points = schedule_.points;
    const int64_t threads = schedule_.threads;
    const int64_t per_block = threads * schedule_.tiles * schedule_.lanes;
    if (per_block == threads) {
      kernel_.blocks = ceil_quotient(points, threads);
      one_point_each(threads * block_ + thread_, /*wide=*/true, kernel_.body);
    } else {
      const Size full = quotient(points, per_block);
      kernel_.blocks = full + ceil_quotient(remainder(points, per_block), threads);
      const Size full_blocks = Size::opaque(full, std::nullopt);
      If test{block_, full_blocks, {}, {}};
      full_block(test.then);
      one_point_each((per_block - threads) * full_blocks + threads * block_ + thread_,
                     /*wide=*/false, test.otherwise);
      kernel_.body.emplace_back(std::move(test));
    }
    describe();
    return std::move(kernel_);
  }

 private:
  Size builtin(const std::string& name, const Size& extent) {
    return Size::variable(kernel_.declare(name, Kind::Builtin, ir::DType::U32), extent);
  }

  /// An `extent` of 0 stands for one that is not known; such a variable is never divided.
  Size define(const std::string& stem, const Size& value, const Size& extent, Block& block) {
    const Name name = kernel_.declare(stem, Kind::Value, kernel_.index_type);
    block.emplace_back(Define{name, value});
    return Size::variable(name, extent);
  }

  For loop(For::Over over, const std::string& stem, int count) {
    return {over, kernel_.declare(stem, Kind::Value, kernel_.index_type), count, {}};
  }

  Size unique(const Size& value, std::optional<int64_t> minimum) {
    return Size::opaque(value, minimum, ++opaques_);
  }

  void full_block(Block& block) {
    const int64_t threads = schedule_.threads;
    const Size first = define("vector", threads * schedule_.tiles * block_ + thread_,
                              unique(schedule_.points, 1), block);
    For tiles = loop(For::Over::Tiles, "tile", schedule_.tiles);
    For lanes = loop(For::Over::Lanes, "lane", schedule_.lanes);
    const Size point = schedule_.lanes * (first + threads * tiles.variable()) + lanes.variable();
    store_point(point, lanes.body, &lanes, &tiles.body);
    tiles.body.emplace_back(std::move(lanes));
    block.emplace_back(std::move(tiles));
  }

  /// With `wide`, the elements of unrolled axes may still share accesses.
  void one_point_each(const Size& index, bool wide, Block& block) {
    const Size count = unique(schedule_.points, 1);
    const Size point = define("point", index, count, block);
    If inside{point, count, {}, {}};
    if (schedule_.universal) {
      store_universal(point, inside.then);
    } else if (wide) {
      For lanes = loop(For::Over::Lanes, "lane", 1);
      store_point(point, lanes.body, &lanes, &inside.then);
      inside.then.emplace_back(std::move(lanes));
    } else {
      store_point(point, inside.then, nullptr, nullptr);
    }
    block.emplace_back(std::move(inside));
  }

  /// Indices are simplified in terms of one flat variable, where contiguous axes recombine, and
  /// only then written in terms of `point`.
  void store_point(const Size& point, Block& block, const For* lanes, Block* preheader) {
    const auto place = [&](const Size& index) { return substitute(index, {&point, 1}); };
    const Placement placement{place, place};
    Scope scope{&placement, &block, nullptr, lanes, preheader};
    const Size flat = Size::variable(0, schedule_.points);
    for (const ir::Store& store : program_.stores) {
      const ir::Shape& shape = program_.graph[store.value].shape;
      const auto merged = unravel(flat, shape, schedule::merged_axes(store, schedule_.unrolled));
      int64_t copies = 1;
      for (const int axis : schedule_.unrolled) {
        copies *= *shape[axis].constant();
      }
      for (int64_t copy = 0; copy < copies; ++copy) {
        std::vector<Size> coordinates = merged;
        int64_t rest = copy;
        for (const int axis : schedule_.unrolled) {
          coordinates[axis] = rest % *shape[axis].constant();
          rest /= *shape[axis].constant();
        }
        evaluator_.store(store, coordinates, scope);
      }
    }
  }

  void store_universal(const Size& point, Block& block) {
    std::map<std::pair<ir::Shape, std::vector<int>>, std::vector<const ir::Store*>> layouts;
    for (const ir::Store& store : program_.stores) {
      layouts[{program_.graph[store.value].shape, store.order}].push_back(&store);
    }
    for (const auto& [layout, stores] : layouts) {
      const ir::Shape& shape = layout.first;
      const std::vector<int>& order = layout.second;
      ir::Shape extents(shape.size());
      for (const int axis : order) {
        extents[axis] = unique(shape[axis], 1);
      }
      const std::vector<Size> axes = axes_of(shape);
      const std::vector<Size> coordinates = unravel(point, extents, order);
      const auto position = [&](const Size& index) { return substitute(index, coordinates); };
      const auto address = [&](Size rest) {
        Size offset = unique(take_multiples(rest, 1), std::nullopt);
        for (const int axis : order) {
          offset =
              offset + unique(take_multiples(rest, axes[axis]), std::nullopt) * coordinates[axis];
        }
        return offset + position(rest);
      };
      const Placement placement{position, address};
      Scope scope{&placement, &block};
      for (const ir::Store* store : stores) {
        evaluator_.store(*store, axes, scope);
      }
    }
  }

  /// Takes the terms that are a host expression times `unit` out of `index`, and gives that factor.
  static Size take_multiples(Size& index, const Size& unit) {
    Size factor;
    for (ir::Term term : index.terms()) {
      const bool has_unit =
          unit == 1 || (unit.atom() != nullptr && std::erase(term.factors, *unit.atom()) == 1);
      if (has_unit && !term.on_device()) {
        factor = factor + Size({term});
      }
    }
    index = index - factor * unit;
    return factor;
  }

  void describe() {
    constexpr size_t kMostInName = 5;
    std::vector<std::string> names;
    for (const std::string& name : evaluator_.operators()) {
      names.push_back(identifier(name));
    }
    if (names.empty()) {
      names.emplace_back("copy");
    }
    kernel_.comments.push_back("Operators: " + join(names));
    names.resize(std::min(names.size(), kMostInName));
    kernel_.name = "fused_" + join(names, "_");
  }

  const ir::Program& program_;
  const schedule::Pointwise& schedule_;
  Kernel kernel_;
  Evaluator evaluator_;
  Size thread_;
  Size block_;
  int opaques_ = 0;
};

}  // namespace

Kernel lower_pointwise(const ir::Program& program, const schedule::Pointwise& schedule,
                       ir::Guards& guards) {
  return Lowering(program, schedule, guards).run();
}

}  // namespace jitfuse::kernel
