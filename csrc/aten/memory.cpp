#include "aten/memory.h"

#include "aten/border.h"
#include "aten/layout.h"
#include "ir/marks.h"
#include "ir/simplify.h"

namespace jitfuse::aten {
namespace {

/// What a view shows along one axis of what it looks at.
struct Run {
  Size start;
  int axis = -1;  ///< of the view, if it shows more than one position
  int64_t step = 1;
};

std::optional<std::vector<Run>> as_runs(const std::vector<Size>& coordinates) {
  std::vector<Run> runs;
  std::set<int> used;
  for (const Size& coordinate : coordinates) {
    Run& run = runs.emplace_back();
    for (const ir::Term& term : coordinate.terms()) {
      if (!term.on_device()) {
        run.start = run.start + Size({term});
        continue;
      }
      const ir::Atom& factor = term.factors[0];
      if (term.factors.size() > 1 || factor->kind != ir::Atom::Kind::Variable ||
          term.coefficient < 1 || run.axis >= 0 || !used.insert(factor->id).second) {
        return std::nullopt;
      }
      run.axis = factor->id;
      run.step = term.coefficient;
    }
  }
  return runs;
}

std::vector<Run> runs_of(const Tensor& tensor) { return as_runs(tensor.coordinates).value(); }

/// The smallest box around a view, in what it looks at.
Box box_of(const Tensor& tensor) {
  Box box;
  for (const Run& run : runs_of(tensor)) {
    box.begin.push_back(run.start);
    box.end.push_back(run.start + (run.axis < 0 ? 0 : run.step * (tensor.sizes[run.axis] - 1)) + 1);
  }
  return box;
}

Box reach_of(const Tensor& tensor) { return tensor.lens ? tensor.lens->reach : box_of(tensor); }

bool converts(const Tensor& tensor) { return tensor.lens && tensor.lens->converts; }

Size count(const Box& box) {
  Size elements = 1;
  for (size_t axis = 0; axis < box.begin.size(); ++axis) {
    elements = elements * (box.end[axis] - box.begin[axis]);
  }
  return elements;
}

Value load_original(Memory& memory, const Box& region, const Shape& shape,
                    const ir::Layout& layout) {
  const int64_t number =
      memory.regions.try_emplace(region, std::ssize(memory.regions)).first->second;
  return {memory.graph,
          memory.graph->add({.op = Op::Load,
                             .dtype = memory.dtype,
                             .shape = shape,
                             .indices = {layout.offset + dot(axes_of(shape), layout.strides)},
                             .attribute = ir::BufferNumber(memory.buffer),
                             .constant = number})};
}

ir::Layout layout_of(const Memory& memory, const Box& box) {
  return {dot(box.begin, memory.strides), memory.strides};
}

Patch read(Memory& memory, const Box& box, Guards& guards) {
  const std::vector<Size> corner(memory.sizes.size());
  if (memory.whole.after == memory.writes) {
    return {memory.whole.value, corner};
  }
  return memory.contents.read(
      box,
      [&](const Box& part) {
        if (memory.variable) {
          return Patch{*memory.variable, corner};
        }
        return Patch{load_original(memory, part, part.shape(guards), layout_of(memory, part)),
                     part.begin};
      },
      guards);
}

/// Something that covers the box of `tensor` in what it looks at.
Patch surroundings(const Tensor& tensor, Guards& guards) {
  const Lens* lens = tensor.lens.get();
  if (lens == nullptr) {
    return read(*tensor.memory, box_of(tensor), guards);
  }
  if (lens->shown.after != tensor.memory->writes) {
    Tensor unmarked = *lens->source;  // after a write, autograd leads a view straight to its base
    unmarked.mark = {};
    const Tensor& source = tensor.made_after == tensor.memory->writes ? *lens->source : unmarked;
    lens->shown = {lens->show(read(source, guards)), tensor.memory->writes};
  }
  return {lens->shown.value, std::vector<Size>(lens->shape.size())};
}

bool has_layout(const Tensor& tensor, const Shape& sizes, const ir::Layout& layout,
                const Guards& guards) {
  if (guards.resolve(tensor.sizes) != guards.resolve(sizes) ||
      guards.resolve(tensor.offset - layout.offset) != 0) {
    return false;
  }
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    if (sizes[axis] != 1 && guards.resolve(tensor.strides[axis] - layout.strides[axis]) != 0) {
      return false;
    }
  }
  return true;
}

/// What the writes so far have done within the reach of a tensor.
struct Past {
  bool untouched = true;
  std::optional<Value> own;  ///< if the only one was to this very view, what it wrote
  int pieces = 1;
  bool has_gaps = false;  ///< one of them has left elements out between those that it wrote
  bool spares = true;     ///< some elements are not written at all
};

Past past_of(const Tensor& tensor, Guards& guards) {
  Memory& memory = *tensor.memory;
  Past past{memory.buffer >= 0};
  if (memory.writes == 0) {
    return past;
  }
  past.pieces = 0;
  past.spares = false;
  memory.contents.visit(
      reach_of(tensor), guards, [&](const Box& box, const Patchwork::Piece& piece) {
        const bool has_gaps =
            piece.exact && guards.hint(product((*memory.graph)[piece.exact->value].shape)) <
                               guards.hint(count(box));
        past.has_gaps = past.has_gaps || has_gaps;
        past.spares = past.spares || has_gaps || !piece.patch;
        past.untouched = past.untouched && !piece.patch;
        past.own.reset();
        if (past.pieces++ == 0 && piece.exact && !converts(tensor)) {
          const Value value{memory.graph, piece.exact->value};
          past.own = has_layout(tensor, value.shape(), piece.exact->part.value(), guards)
                         ? std::optional(value)
                         : std::nullopt;
        }
      });
  return past;
}

/// `value`, which has the shape of a view, over the view's box. Gaps keep what they hold.
Patch spread(const Tensor& tensor, Value value, Guards& guards) {
  const Box box = box_of(tensor);
  const Shape shape = box.shape(guards);
  const std::vector<Size> axes = axes_of(shape);
  const std::vector<Run> runs = runs_of(tensor);
  std::vector<Size> coordinates(tensor.rank());
  Size in_gap;
  for (size_t at = 0; at < runs.size(); ++at) {
    if (runs[at].axis >= 0) {
      coordinates[runs[at].axis] = quotient(axes[at], runs[at].step);
      in_gap = in_gap + remainder(axes[at], runs[at].step);
    }
  }
  value = reindex(value, shape, coordinates);
  if (in_gap != 0) {
    const Value old = broadcast(surroundings(tensor, guards).within(box, guards), shape);
    const Value gap = index_value(*value.graph, shape, in_gap) > 0;
    value = narrow(where(gap, widen(old), widen(value)), value.dtype());
  }
  return {value, box.begin};
}

/// The patch in the memory, over the reach of `tensor`, that writing `value` to it makes.
Patch project(const Tensor& tensor, Value value, Guards& guards) {
  const std::vector<Run> runs = runs_of(tensor);
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    supported_if(tensor.sizes[axis] == 1 ||
                     std::ranges::any_of(runs, [&](const Run& run) { return run.axis == axis; }),
                 "it writes through an expanded view");
  }
  Patch patch = spread(tensor, value, guards);
  const Lens* lens = tensor.lens.get();
  if (lens == nullptr) {
    return patch;
  }
  supported_if(lens->absorb != nullptr, "it writes through a view that cannot be inverted");
  const Box whole = Box::whole(lens->shape);
  Patchwork shown(whole, {surroundings(tensor, guards)});
  shown.write(box_of(tensor), {patch}, guards);
  const Value changed = shown.read(whole, {}, guards).within(whole, guards);
  return project(*lens->source, lens->absorb(read(*lens->source, guards), changed), guards);
}

/// All of the memory after a write of `patch` to `box`. Unlike pieces, this is the same math
/// wherever the box lies, even at an edge.
Value pasted(Memory& memory, const Box& box, const Patch& patch, Guards& guards) {
  const Box whole = Box::whole(memory.sizes);
  const Value old = read(memory, whole, guards).within(whole, guards);
  const Shape shape = old.shape();
  BorderedRead inner(patch.within(box, guards), shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const Size begin = guards.resolve(box.begin[axis]);
    inner.place(static_cast<int>(axis), axes_of(shape)[axis],
                begin.constant() ? begin : Size::opaque(begin, 0),
                guards.resolve(box.end[axis]) != shape[axis]);
  }
  const Value inside = broadcast(inner.inside().value(), shape);
  return narrow(where(inside, widen(inner.nearest_inside()), widen(old)), memory.dtype);
}

bool are_apart(const Box& a, const Box& b, Guards& guards) {
  for (size_t axis = 0; axis < a.begin.size(); ++axis) {
    for (const auto& [end, begin] :
         {std::pair(a.end[axis], b.begin[axis]), std::pair(b.end[axis], a.begin[axis])}) {
      if (guards.hint(end) <= guards.hint(begin)) {
        return !guards.less(begin, end);
      }
    }
  }
  return false;
}

Value read_elements(const Tensor& tensor, Guards& guards) {
  Memory& memory = *tensor.memory;
  if (memory.whole.after != memory.writes) {
    const Past past = past_of(tensor, guards);
    if (past.untouched && !converts(tensor) && !memory.variable) {
      return load_original(memory, reach_of(tensor), tensor.sizes, {tensor.offset, tensor.strides});
    }
    if (past.own) {
      return *past.own;
    }
  }
  return surroundings(tensor, guards).at(tensor.sizes, tensor.coordinates);
}

/// A new mark for `tensor`, which hangs on the marks of all that it is a view of.
Value make_mark(const Tensor& tensor, Guards& guards) {
  Memory& memory = *tensor.memory;
  const bool is_owner = !tensor.parent && !tensor.lens;
  if (memory.whole.after != memory.writes &&
      (is_owner || memory.always_joins || memory.contents.is_one_piece())) {
    const Box all = Box::whole(memory.sizes);
    memory.whole = {distinct(read(memory, all, guards).within(all, guards)), memory.writes};
  }
  if (is_owner) {
    return memory.whole.value;
  }
  if (memory.whole.after != memory.writes) {
    memory.bypassed = true;
  } else if (tensor.parent && tensor.made_after == memory.writes) {
    return distinct(reindex(read(*tensor.parent, guards), tensor.sizes, tensor.in_parent));
  }
  return distinct(read_elements(tensor, guards));
}

void note_write(Memory& memory, Value value, bool is_whole) {
  ++memory.writes;
  const bool scatters = is_scatter(value);
  memory.scattered = memory.scattered || scatters;
  memory.replaced = memory.replaced || (is_whole && !scatters);
  memory.differentiable = memory.differentiable || is_active(value);
  memory.bypassed = false;
}

void begin_memory(Tensor& tensor, ir::Graph& graph, DType dtype, std::optional<Patch> patch) {
  tensor.memory = std::make_shared<Memory>(
      Memory{&graph, dtype, tensor.sizes, tensor.strides, tensor.observed.order(),
             Patchwork(Box::whole(tensor.sizes), {std::move(patch)})});
  tensor.coordinates = axes_of(tensor.sizes);
}

}  // namespace

void hold(Tensor& tensor, Value value) {
  begin_memory(tensor, *value.graph, value.dtype(),
               Patch{broadcast(value, tensor.sizes), std::vector<Size>(tensor.rank())});
  tensor.memory->differentiable = is_active(value);
}

void hold(Tensor& tensor, ir::Graph& graph, int buffer, const Size& address) {
  begin_memory(tensor, graph, tensor.observed.dtype.value(), std::nullopt);
  tensor.memory->buffer = buffer;
  tensor.memory->address = address;
}

void make_variable(const Tensor& tensor, Guards& guards) {
  Memory& memory = *tensor.memory;
  memory.variable = variable(read(tensor, guards));
  memory.whole = {*memory.variable, 0};
  memory.differentiable = true;
}

void make_leaf(Tensor& tensor, Guards& guards) {
  const Value elements = read(tensor, guards);
  const int64_t version = tensor.memory->version;
  tensor.memory->is_frozen = true;
  tensor.lens = nullptr;
  tensor.parent = nullptr;
  tensor.detached = false;
  tensor.mark = {};
  hold(tensor, elements);
  tensor.memory->is_frozen = true;
  tensor.memory->version = version;
  make_variable(tensor, guards);
}

void look_at(Tensor& view, const TensorRef& source, const std::vector<Size>& coordinates,
             const Absorb& absorb) {
  view.parent = source;
  view.in_parent = coordinates;
  view.made_after = source->memory->writes;
  view.detached = source->detached;
  view.coordinates = source->coordinates;
  for (Size& coordinate : view.coordinates) {
    coordinate = substitute(coordinate, coordinates);
  }
  if (as_runs(view.coordinates)) {
    view.memory = source->memory;
    view.lens = source->lens;
    return;
  }
  const auto show = [=, shape = view.sizes](Value x) { return reindex(x, shape, coordinates); };
  look_through(view, source, {show, absorb});
}

void look_through(Tensor& view, const TensorRef& source, Lens lens) {
  view.detached = source->detached;
  view.memory = source->memory;
  view.made_after = source->memory->writes;
  if (view.observed.empty()) {
    return;
  }
  lens.converts = lens.converts || converts(*source);
  lens.source = source;
  lens.shape = view.sizes;
  lens.reach = reach_of(*source);
  view.lens = std::make_shared<const Lens>(std::move(lens));
  view.coordinates = axes_of(view.sizes);
}

Value read(const Tensor& tensor, Guards& guards) {
  supported_if(tensor.memory != nullptr,
               "an operand has a dtype or a layout that kernels do not have");
  Memory& memory = *tensor.memory;
  if (tensor.observed.empty()) {
    return broadcast(constant(*memory.graph, int64_t{0}, tensor.observed.dtype.value()),
                     tensor.sizes);
  }
  if (!memory.differentiable || tensor.detached) {
    return detach(read_elements(tensor, guards));
  }
  if (tensor.mark.after != memory.writes) {
    tensor.mark = {make_mark(tensor, guards), memory.writes};
  }
  return tensor.mark.value;
}

void write(const Tensor& tensor, Value value, Guards& guards) {
  supported_if(tensor.memory != nullptr && !tensor.on_host,
               "it writes to a tensor that kernels cannot reach");
  if (tensor.observed.empty()) {
    return;
  }
  Memory& memory = *tensor.memory;
  // Such a write would change the values of another tensor, but not its history.
  supported_if(!tensor.detached || !(memory.differentiable || is_active(value)),
               "it writes through `detach()` where gradients flow");
  if (memory.buffer >= 0 && memory.writes == 0) {
    supported_if(is_without_overlap(memory.sizes, memory.strides, memory.order, guards),
                 "it writes to a tensor whose elements overlap");
  }
  const Box reach = reach_of(tensor);
  constexpr int64_t kMostPastes = 4;  // each reads through all the earlier ones
  if (memory.pastes && memory.buffer < 0 && memory.writes < kMostPastes && !tensor.lens &&
      memory.contents.is_one_piece() &&
      guards.resolve(reach.begin) != std::vector<Size>(memory.sizes.size())) {
    const Box whole = Box::whole(memory.sizes);
    const Value all = pasted(memory, reach, project(tensor, value, guards), guards);
    memory.contents.write(whole, {Patch{all, whole.begin}}, guards);
    note_write(memory, value, /*is_whole=*/false);
    return;
  }
  const Size elements = product(tensor.sizes);
  const Past past = past_of(tensor, guards);
  const auto is_same = [&](const Size& a, const Size& b) {
    return guards.hint(a) == guards.hint(b) && guards.equal(a, b);
  };
  const bool covers = is_same(count(reach) * bytes(memory.dtype), elements * bytes(value.dtype()));
  const bool is_exact =
      !converts(tensor) && (covers || (past.untouched && past.pieces == 1) || past.own);
  const bool is_whole = covers && guards.resolve(count(reach) - product(memory.sizes)) == 0;
  if (memory.buffer >= 0 && !is_whole && !past.own &&
      (past.has_gaps || (past.spares && !covers && !is_exact))) {
    throw Unsupported("it would store elements that the script does not write", Remedy::NewPlan);
  }

  Patchwork::Piece piece{project(tensor, value, guards)};
  if (is_exact) {
    piece.exact = {value.id, memory.buffer, tensor.observed.order(),
                   ir::Layout{tensor.offset, tensor.strides}};
  }
  memory.contents.write(reach, piece, guards);
  note_write(memory, value, is_whole);
}

bool is_scatter(Value value) {
  const ir::Node* node = &(*value.graph)[value.id];
  while (node->op == Op::Mark) {
    node = &(*value.graph)[node->operands[0]];
  }
  return node->op == Op::Scatter;
}

bool are_same_or_apart(const Tensor& a, const Tensor& b, Guards& guards) {
  if (&a == &b || a.memory != b.memory || a.observed.empty() || b.observed.empty() ||
      are_apart(reach_of(a), reach_of(b), guards)) {
    return true;
  }
  if (converts(a) || converts(b)) {
    return false;
  }
  if (a.lens == b.lens) {
    const std::vector<Run> ours = runs_of(a);
    const std::vector<Run> theirs = runs_of(b);
    for (size_t at = 0; at < ours.size(); ++at) {
      if (ours[at].step == theirs[at].step &&
          !guards.divisible(guards.resolve(ours[at].start - theirs[at].start), ours[at].step)) {
        return true;
      }
    }
    if (are_apart(box_of(a), box_of(b), guards)) {
      return true;
    }
  }
  const auto equal = [&](const Size& x, const Size& y) { return guards.equal(x, y); };
  return equal(a.offset, b.offset) && std::ranges::equal(a.sizes, b.sizes, equal) &&
         std::ranges::equal(a.strides, b.strides, equal);
}

ir::Store store_fresh(const Tensor& tensor, int buffer, Guards& guards) {
  const Memory& memory = *tensor.memory;
  ir::Store store{read(tensor, guards).id, buffer, memory.order};
  // A scatter through a view of all elements can work on the memory itself.
  memory.contents.visit(
      Box::whole(memory.sizes), guards, [&](const Box& /*box*/, const Patchwork::Piece& piece) {
        const ir::Node* written = piece.exact ? &(*memory.graph)[piece.exact->value] : nullptr;
        if (written != nullptr && written->op == Op::Scatter &&
            guards.resolve(product(written->shape) - product(memory.sizes)) == 0) {
          store = *piece.exact;
          store.buffer = buffer;
        }
      });
  return store;
}

std::vector<ir::Store> store_given(Memory& memory, Guards& guards) {
  std::vector<ir::Store> stores;
  std::map<const Patchwork::Piece*, size_t> numbers;
  memory.contents.visit(
      Box::whole(memory.sizes), guards, [&](const Box& box, const Patchwork::Piece& piece) {
        if (piece.patch) {
          numbers[&piece] = stores.size();
          stores.push_back(piece.exact
                               ? *piece.exact
                               : ir::Store{piece.patch->within(box, guards).id, memory.buffer,
                                           memory.order, layout_of(memory, box)});
        }
      });
  for (const auto& [region, number] : memory.regions) {
    memory.contents.visit(region, guards,
                          [&, number = number](const Box& /*box*/, const Patchwork::Piece& piece) {
                            if (piece.patch) {
                              stores[numbers.at(&piece)].overwritten.insert(number);
                            }
                          });
  }
  return stores;
}

}  // namespace jitfuse::aten
