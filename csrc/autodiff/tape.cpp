#include "autodiff/tape.h"

#include <algorithm>
#include <unordered_set>

#include "ir/simplify.h"

namespace jitfuse::autodiff {

std::vector<Id> reach(const std::vector<Id>& roots,
                      const std::function<std::span<const Id>(Id)>& follow) {
  std::unordered_set<Id> seen;
  std::vector<Id> found;
  const auto visit = [&](std::span<const Id> ids) {
    std::ranges::copy_if(ids, std::back_inserter(found),
                         [&](Id id) { return seen.insert(id).second; });
  };
  visit(roots);
  for (size_t next = 0; next < found.size(); ++next) {  // NOLINT(modernize-loop-convert): it grows
    visit(follow(found[next]));
  }
  std::ranges::sort(found);
  return found;
}

Tape::Tape(const ir::Graph& traced, std::span<Id* const> roots, const Guards& guards) {
  std::vector<Id> wanted;
  std::ranges::transform(roots, std::back_inserter(wanted), [](const Id* root) { return *root; });
  std::vector<Id> copies(traced.size());
  for (const Id id : reach(wanted, [&](Id each) { return std::span(traced[each].operands); })) {
    ir::Node node = traced[id];
    for (Id& operand : node.operands) {
      operand = copies[operand];
    }
    node.shape = guards.resolve(node.shape);
    for (Size& index : node.indices) {
      index = recombine(guards.resolve(index));
    }
    copies[id] = marked_.add(std::move(node));
    if (const ir::Node& copy = marked_[copies[id]]; copy.op == Op::Narrow) {
      narrowed_.emplace(copy.operands[0], copies[id]);
    }
  }
  for (Id* root : roots) {
    *root = copies[*root];
  }
}

Id Tape::plain_of(Id marked) {
  while (std::ssize(plain_of_) <= marked) {
    ir::Node node = marked_[static_cast<Id>(plain_of_.size())];
    for (Id& operand : node.operands) {
      operand = plain_of_[operand];
    }
    if (node.op == Op::Mark) {
      plain_of_.push_back(node.operands[0]);
      continue;
    }
    const bool shields = node.op == Op::Load && keepings_[node.buffer()] <= Keeping::AsEager;
    plain_of_.push_back(shields ? add_shielded(std::move(node)) : plain_.add(std::move(node)));
  }
  return plain_of_[marked];
}

/// A view of a load is another load. Behind a mark it stays a view of what may become a copy, which
/// has no axes that only repeat.
Id Tape::add_shielded(ir::Node load) {
  const Shape shape = load.shape;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (!load.indices[0].mentions([&](const ir::Atom& atom) {
          return atom->kind == ir::Atom::Kind::Variable && atom->id == axis;
        })) {
      load.shape[axis] = 1;
    }
  }
  ir::Node shield{.op = Op::Mark, .dtype = load.dtype, .shape = load.shape, .origin = load.origin};
  shield.operands = {plain_.add(std::move(load))};
  return broadcast(Value{&plain_, plain_.add(std::move(shield))}, shape).id;
}

std::optional<Id> Tape::narrowed(Id marked) const {
  const auto found = narrowed_.find(marked);
  return found != narrowed_.end() ? std::optional(found->second) : std::nullopt;
}

int Tape::add_buffer(ir::Buffer buffer, Keeping keeping, std::vector<Id> savers) {
  savers_.push_back(std::move(savers));
  buffers_.push_back(std::move(buffer));
  keepings_.push_back(keeping);
  return static_cast<int>(buffers_.size() - 1);
}

ir::Program Tape::program(std::vector<ir::Store> stores, const Homes& homes) const {
  ir::Program result{{}, buffers_, std::move(stores)};
  std::vector<Id> roots;
  for (const ir::Store& store : result.stores) {
    roots.push_back(store.value);
  }
  std::unordered_map<Id, Id> copies;
  for (const Id id : reach(roots, [&](Id each) {
         return homes.contains(each) ? std::span<const Id>() : plain_[each].operands;
       })) {
    ir::Node node = plain_[id];
    if (const auto home = homes.find(id); home != homes.end()) {
      const Size offset = dot(axes_of(node.shape), dense_strides(node.shape, home->second.order));
      copies[id] = load(result.graph, home->second.buffer, node.dtype, node.shape, offset).id;
      continue;
    }
    for (Id& operand : node.operands) {
      operand = copies.at(operand);
    }
    copies[id] = node.op == Op::Mark ? node.operands[0] : result.graph.add(std::move(node));
  }
  for (ir::Store& store : result.stores) {
    store.value = copies.at(store.value);
  }
  return result;
}

}  // namespace jitfuse::autodiff
