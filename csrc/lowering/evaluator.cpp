#include "lowering/evaluator.h"

#include <algorithm>

#include "ir/simplify.h"
#include "kernel/vector_split.h"
#include "support/error.h"

namespace jitfuse::kernel {

using schedule::Visit;

namespace {

bool depends_on_data(const Size& coordinate) {
  return coordinate.mentions(
      [](const ir::Atom& atom) { return atom->id >= schedule::kFirstDataVariable; });
}

void add_once(std::vector<std::string>& names, const std::string& name) {
  if (std::ranges::find(names, name) == names.end()) {
    names.push_back(name);
  }
}

}  // namespace

void Evaluator::store(const ir::Store& store, const std::vector<Size>& coordinates, Scope& scope) {
  const ir::Graph& graph = program_.graph;
  const ir::Node& node = graph[store.value];
  // Storing rounds, so a cast just before it has nothing to do.
  const bool rounds = node.op == Op::Cast && is_reduced(node.dtype);
  write(store, coordinates,
        evaluate({rounds || puts(node.op) ? node.operands[0] : store.value, coordinates}, scope),
        scope);
}

Size Evaluator::index(const Visit& visit, const Size& extent, const ir::Node& user, Scope& scope) {
  return Size::variable(check(evaluate(visit, scope), extent, user, scope), extent);
}

void Evaluator::write(const ir::Store& store, const std::vector<Size>& coordinates,
                      const Operand& value, Scope& scope) {
  const ir::Graph& graph = program_.graph;
  const ir::Node& node = graph[store.value];
  note_operator(node);
  const ir::Layout layout = layout_of(graph, store);
  const Size offset =
      layout.offset +
      dot(puts(node.op) ? locate({store.value, coordinates}, scope) : coordinates, layout.strides);
  Store statement{pointer(store.buffer, Kind::Output),
                  place(scope.placement->address, recombine(offset)) + shifts_[store.buffer],
                  value};
  if (puts(node.op) && node.op != Op::Put) {
    scope.block->emplace_back(Atomic{std::move(statement), node.op});
  } else {
    scope.block->emplace_back(std::move(statement));
  }
}

Transfer& Evaluator::copy(const Visit& visit, int count, const Element& place, Scope& scope) {
  const ir::Node& load = program_.graph[visit.node];
  const Size offset = scope.placement->address(substitute(load.indices[0], visit.coordinates));
  return scope.block->emplace_back().emplace<Transfer>(
      Transfer{place.array, place.index, pointer(load.buffer(), Kind::Input), offset, count});
}

Name Evaluator::map_of(Id load) {
  const Name map = kernel_.declare("map", Kind::Map, program_.graph[load].dtype);
  kernel_.parameters.push_back({map, program_.graph[load].buffer(), {}});
  return map;
}

Operand Evaluator::evaluate(const Visit& visit, Scope& scope) {
  for (const Scope* outer = &scope; outer != nullptr; outer = outer->parent) {
    if (const auto found = outer->values.find(visit); found != outer->values.end()) {
      return found->second;
    }
  }
  const Operand value = emit(visit, scope);
  scope.values.emplace(visit, value);
  note_operator(program_.graph[visit.node]);
  return value;
}

void Evaluator::note_operator(const ir::Node& node) {
  if (info(node.op).cost > 0 && node.op != Op::Load && node.origin) {
    add_once(operators_, node.origin->name);
  }
}

void Evaluator::name_kernel() {
  constexpr size_t kMostInName = 5;
  std::vector<std::string> names;
  for (const std::string& name : operators_) {
    add_once(names, identifier(name));
  }
  if (names.empty()) {
    names.emplace_back("copy");
  }
  kernel_.comments.push_back("Operators: " + join(names));
  names.resize(std::min(names.size(), kMostInName));
  kernel_.name = "fused_" + join(names, "_");
}

Size Evaluator::place(const std::function<Size(const Size&)>& placement, const Size& index) const {
  return data_variables_.empty() ? placement(index) : substitute(placement(index), data_variables_);
}

Name Evaluator::accumulators(Id id, const std::string& stem, int count, Block& block) {
  const ir::Node& node = program_.graph[id];
  const Name name = kernel_.declare(stem, Kind::Accumulator, node.dtype);
  kernel_.declarations[name].reduction = node.op;
  block.emplace_back(Allocate{name, count});
  note_operator(node);
  return name;
}

Name Evaluator::array_for(Id id, const std::string& stem, int count, Block& block) {
  const Name name = kernel_.declare(stem, Kind::Array, program_.graph[id].dtype);
  block.emplace_back(Allocate{name, count});
  note_operator(program_.graph[id]);
  return name;
}

Operand Evaluator::emit(const Visit& visit, Scope& scope) {
  const ir::Node& node = program_.graph[visit.node];
  if (const auto known = scope.placement->recall ? scope.placement->recall(visit) : std::nullopt) {
    const Name value = local(info(node.op).name, node.dtype);
    scope.block->emplace_back(Load{value, known->array, known->index});
    return value;
  }
  switch (node.op) {
    case Op::Constant:
      return Literal{node.constant, node.dtype};
    case Op::Argument:
      return argument(visit.node);
    case Op::Index: {
      const Name index = local("index", kernel_.index_type);
      const Name value = local("cast", node.dtype);
      Size position =
          place(scope.placement->position, substitute(node.indices[0], visit.coordinates));
      if (scope.vector != nullptr && data_variables_.empty()) {
        position = share_divisions(position, scope.vector->variable(), guards_);
      }
      scope.block->emplace_back(Define{index, position});
      scope.block->emplace_back(Compute{value, Op::Cast, node.dtype, {index}});
      return value;
    }
    case Op::Load: {
      const Name value = local("x", node.dtype);
      const Size offset = substitute(node.indices[0], visit.coordinates);
      scope.block->emplace_back(
          Load{value, pointer(node.buffer(), Kind::Input),
               place(scope.placement->address, offset) + shifts_[node.buffer()]});
      return value;
    }
    case Op::Reindex:
    case Op::Widen:
    case Op::Narrow:
      return evaluate(operands_of(program_.graph, visit, guards_)[0], scope);
    case Op::Concat:
      return emit_concat(visit, scope);
    case Op::Gather:
      return emit_gather(visit, scope);
    default:
      return reduces(node.op) ? emit_short_reduction(visit, scope) : emit_pointwise(visit, scope);
  }
}

Operand Evaluator::emit_pointwise(const Visit& visit, Scope& scope) {
  const ir::Node& node = program_.graph[visit.node];
  std::vector<Operand> operands;
  for (const Visit& operand : operands_of(program_.graph, visit, guards_)) {
    operands.push_back(evaluate(operand, scope));
  }
  if (node.op == Op::Cast && kernel_.dtype(operands[0]) == node.dtype) {
    return operands[0];
  }
  const Name result = local(info(node.op).name, node.dtype);
  scope.block->emplace_back(Compute{result, node.op, node.dtype, std::move(operands)});
  return result;
}

Operand Evaluator::emit_gather(const Visit& visit, Scope& scope) {
  const ir::Node& node = program_.graph[visit.node];
  const std::vector<Size> coordinates = locate(visit, scope);
  if (node.constant != ir::kCountsDown) {
    return evaluate({node.operands[0], coordinates}, scope);
  }
  const ir::Node& table = program_.graph[node.operands[0]];
  const Size offset = place(scope.placement->address, substitute(table.indices[0], coordinates));
  const Name result = local("left", node.dtype);
  const Name counters = pointer(table.buffer(), Kind::Output);
  kernel_.declarations[counters].aliased = true;
  scope.block->emplace_back(CountDown{result, counters, offset});
  return result;
}

std::vector<Size> Evaluator::locate(const Visit& visit, Scope& scope) {
  const ir::Node& node = program_.graph[visit.node];
  std::vector<Size> coordinates;
  auto next = node.operands.begin() + 1;
  for (size_t axis = 0; axis < node.indices.size(); ++axis) {
    if (!is_indexed(node, axis)) {
      coordinates.push_back(substitute(node.indices[axis], visit.coordinates));
      continue;
    }
    const Size& extent = node.indices[axis];
    const Operand index = evaluate({*next++, visit.coordinates}, scope);
    const int id = schedule::kFirstDataVariable + check(index, extent, node, scope);
    data_variables_[id] = Size::variable(id - schedule::kFirstDataVariable, extent);
    coordinates.push_back(Size::variable(id, extent));
  }
  return coordinates;
}

Name Evaluator::check(const Operand& index, const Size& extent, const ir::Node& user,
                      Scope& scope) {
  const Name* name = std::get_if<Name>(&index);
  for (const Scope* outer = &scope; outer != nullptr && name != nullptr; outer = outer->parent) {
    if (const auto found = outer->checked.find({*name, extent}); found != outer->checked.end()) {
      return found->second;
    }
  }
  const Name checked = local("checked", kernel_.index_type);
  scope.block->emplace_back(
      CheckIndex{checked, index, extent, user.origin ? identifier(user.origin->name) : "gather"});
  if (name != nullptr) {
    scope.checked.emplace(std::pair(*name, extent), checked);
  }
  return checked;
}

/// One thread does it all, element by element.
Operand Evaluator::emit_short_reduction(const Visit& visit, Scope& scope) {
  const ir::Node& node = program_.graph[visit.node];
  const Shape& shape = program_.graph[node.operands[0]].shape;
  const std::vector<int> axes = reduced_axes(program_.graph, node);
  const auto length = product(shape, axes).constant();
  ensure(length.has_value(), "no schedule has placed a reduction of ", product(shape, axes),
         " elements");
  const Name partial = accumulators(visit.node, "partial", 1, *scope.block);
  for (int64_t at = 0; at < *length; ++at) {
    Visit element{node.operands[0], visit.coordinates};
    const std::vector<Size> position = unravel(at, shape, axes);
    for (const int axis : axes) {
      element.coordinates[axis] = position[axis];
    }
    const Operand value = evaluate(element, scope);
    scope.block->emplace_back(Accumulate{partial, 0, value});
  }
  const Name total = local(info(node.op).name, node.dtype);
  scope.block->emplace_back(Load{total, partial, 0});
  return total;
}

Operand Evaluator::emit_concat(const Visit& visit, Scope& scope) {
  const ir::Node& node = program_.graph[visit.node];
  const std::vector<Size> bounds = schedule::piece_bounds(program_.graph, node);
  const auto piece = [&](size_t at) { return visit_piece(program_.graph, visit, at, bounds[at]); };

  const Size& coordinate = visit.coordinates[node.axis()];
  const auto below = upper_bound(coordinate * -1);
  const auto above = upper_bound(coordinate);
  size_t first = 0;
  size_t last = node.operands.size() - 1;
  while (below && first < last && !guards_.less(*below * -1, bounds[first + 1])) {
    ++first;
  }
  while (above && first < last && guards_.less(*above, bounds[last])) {
    --last;
  }
  if (first == last) {
    return evaluate(piece(first), scope);
  }

  // If all components fall into one piece, the branch goes in front of their loop, and each piece
  // gets a loop of its own, whose accesses can be wide.
  const Size position = place(scope.placement->position, coordinate);
  const bool indexed = std::ranges::any_of(visit.coordinates, depends_on_data);
  if (scope.vector != nullptr && scope.vector->count > 1 && !indexed) {
    const Size component = scope.vector->variable();
    const VectorSplit split = split_vector(position, component, guards_);
    if (std::all_of(&bounds[first + 1], &bounds[last + 1],
                    [&](const Size& bound) { return stays_together(split, bound, guards_); })) {
      const Name pieces = kernel_.declare("piece", Kind::Array, compute_type(node.dtype));
      scope.preheader->emplace_back(Allocate{pieces, scope.vector->count});
      branch(split.base, bounds, first, last, *scope.preheader, [&](size_t at, Block& block) {
        For loop{For::Over::Vector, scope.vector->index, scope.vector->count, {}};
        Scope inner{scope.placement, &loop.body, nullptr, &loop, &block};
        const Operand value = evaluate(piece(at), inner);
        loop.body.emplace_back(Store{pieces, component, value});
        block.emplace_back(std::move(loop));
      });
      const Name result = local("cat", node.dtype);
      scope.block->emplace_back(Load{result, pieces, component});
      return result;
    }
  }
  const Name result = local("cat", node.dtype);
  scope.block->emplace_back(Allocate{result, 0});
  branch(position, bounds, first, last, *scope.block, [&](size_t at, Block& block) {
    Scope inner{scope.placement, &block, &scope};
    const Operand value = evaluate(piece(at), inner);
    block.emplace_back(Assign{result, value});
  });
  return result;
}

void Evaluator::branch(const Size& position, std::span<const Size> bounds, size_t first,
                       size_t last, Block& block, const Piece& piece) {
  if (first == last) {
    piece(first, block);
    return;
  }
  const size_t middle = (first + last) / 2;
  If test{position, bounds[middle + 1], {}, {}};
  branch(position, bounds, first, middle, test.then, piece);
  branch(position, bounds, middle + 1, last, test.otherwise, piece);
  block.emplace_back(std::move(test));
}

Name Evaluator::pointer(int buffer, Kind kind) {
  const auto [place, fresh] = pointers_.try_emplace({buffer, kind});
  if (fresh) {
    place->second =
        kernel_.declare(kind == Kind::Input ? "in" : "out", kind, program_.buffers[buffer].dtype);
    kernel_.declarations[place->second].aliased = std::ranges::any_of(
        program_.stores,
        [&](const ir::Store& store) { return store.buffer == buffer && store.part; });
    kernel_.parameters.push_back({place->second, buffer, {}});
  }
  return place->second;
}

Name Evaluator::argument(Id id) {
  const auto [place, fresh] = arguments_.try_emplace(id);
  if (fresh) {
    place->second = local("scalar", program_.graph[id].dtype);
    kernel_.parameters.push_back({place->second, -1, program_.graph[id].indices[0]});
  }
  return place->second;
}

Name Evaluator::local(const std::string& stem, DType dtype) {
  return kernel_.declare(stem, Kind::Value, compute_type(dtype));
}

}  // namespace jitfuse::kernel
