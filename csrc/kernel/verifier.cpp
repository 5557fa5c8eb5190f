#include "kernel/verifier.h"

#include <algorithm>
#include <bit>

#include "ir/simplify.h"
#include "kernel/printer.h"
#include "support/error.h"

namespace jitfuse::kernel {
namespace {

/// Whether `index` is above `limit` at some step of the loops that it mentions. A bound alone can
/// be too high, where one part of an index takes back what another adds.
bool exceeds(const Size& index, int64_t limit) {
  const auto top = upper_bound(index);
  if (!top || top->constant().value_or(0) <= limit) {
    return false;
  }
  std::optional<ir::Atom> loop;
  index.mentions([&](const ir::Atom& atom) {
    if (atom->kind == ir::Atom::Kind::Variable && atom->bound.constant().value_or(0) > 0) {
      loop = atom;
    }
    return loop.has_value();
  });
  for (int64_t step = 0; loop && step < (*loop)->bound.constant_term(); ++step) {
    if (exceeds(substitute(index, std::map<int, Size>{{(*loop)->id, step}}), limit)) {
      return true;
    }
  }
  return !loop;
}

class Verifier {
 public:
  explicit Verifier(const Kernel& kernel) : kernel_(kernel), defined_(kernel.declarations.size()) {
    for (size_t name = 0; name < defined_.size(); ++name) {
      defined_[name] = kernel.declarations[name].kind == Kind::Builtin;
    }
    for (const Parameter& parameter : kernel.parameters) {
      ensure(is_declared(parameter.name), "invalid kernel IR: a parameter is not declared");
      defined_[parameter.name] = true;
    }
  }

  void check(const Block& block) {
    const size_t outer = in_scope_.size();
    for (const Statement& statement : block) {
      statement_ = &statement;
      std::visit([&](const auto& s) { check(s); }, statement.get());
    }
    leave(outer);
  }

 private:
  void require(bool holds, const char* fault) const {
    if (!holds) {
      fail("invalid kernel IR: `", to_string(kernel_, *statement_), "` ", fault);
    }
  }

  bool is_declared(Name name) const { return name >= 0 && name < std::ssize(defined_); }

  const Declaration& define(Name name) {
    require(is_declared(name) && !defined_[name], "defines a name that is taken or not declared");
    defined_[name] = true;
    in_scope_.push_back(name);
    return kernel_[name];
  }

  void leave(size_t outer) {
    for (; in_scope_.size() > outer; in_scope_.pop_back()) {
      defined_[in_scope_.back()] = false;
    }
  }

  const Declaration& use(Name name) const {
    require(is_declared(name) && defined_[name], "uses a name that is not defined there");
    return kernel_[name];
  }

  DType use(const Operand& operand) const {
    if (const Name* name = std::get_if<Name>(&operand)) {
      require(use(*name).kind == Kind::Value, "computes with something that is no value");
    }
    return kernel_.dtype(operand);
  }

  void use(const Size& index) const {
    index.mentions([&](const ir::Atom& atom) {
      if (atom->kind == ir::Atom::Kind::Variable) {
        require(is_integer(use(atom->id).dtype), "has an index that is no integer");
      }
      return false;
    });
  }

  /// The dtype in which a thread holds `count` elements from `memory[index]` on.
  DType access(Name memory, const Size& index, int count, Kind global) const {
    const Declaration& declaration = use(memory);
    const bool reads_total = declaration.kind == Kind::Accumulator && global == Kind::Input;
    require(declaration.kind == global || declaration.kind == Kind::Array ||
                declaration.kind == Kind::Shared || reads_total,
            "accesses memory in a way that it must not");
    use(index);
    if (declaration.kind == Kind::Array) {
      require(!exceeds(index, lengths_.at(memory) - count), "reaches past the end of an array");
    }
    return compute_type(declaration.dtype);
  }

  void check(const Compute& s) {
    require(std::ssize(s.operands) == info(s.op).operands && !s.operands.empty(),
            "has the wrong number of operands");
    const DType dtype = use(s.operands.back());
    for (size_t i = 0; i < s.operands.size(); ++i) {
      require(use(s.operands[i]) == (s.op == Op::Where && i == 0 ? DType::Bool : dtype),
              "has operands of different dtypes");
    }
    require(contains(info(s.op).types, dtype), "has operands of a dtype that it does not take");
    require(define(s.result).dtype == compute_type(s.dtype), "has a result of another dtype");
  }

  void check(const Define& s) {
    use(s.index);
    require(define(s.result).dtype == kernel_.index_type, "is not of the index type");
  }

  void check(const Allocate& s) {
    use(s.offset);
    const Kind kind = define(s.result).kind;
    require(kind == Kind::Shared || (kind != Kind::Value) == (s.count > 0), "has the wrong count");
    lengths_[s.result] = s.count;
  }

  void check(const Assign& s) {
    const auto is_parameter = [&](Name name) {
      return std::ranges::count(kernel_.parameters, name, &Parameter::name) > 0;
    };
    if (const Name* from = std::get_if<Name>(&s.value); from && is_parameter(s.target)) {
      require(is_parameter(*from) && use(*from).kind == use(s.target).kind &&
                  use(*from).dtype == use(s.target).dtype,
              "gives a parameter something other than its like");
      return;
    }
    require(use(s.target).dtype == use(s.value) && lengths_.contains(s.target),
            "assigns to a constant, or a value of another dtype");
  }

  void check(const Load& s) {
    const DType dtype = access(s.memory, s.index, 1, Kind::Input);
    require(define(s.result).dtype == dtype, "has a result of another dtype");
  }

  void check(const Store& s) {
    require(access(s.memory, s.index, 1, Kind::Output) == use(s.value), "stores another dtype");
  }

  void check(const Atomic& s) {
    check(s.store);
    require(use(s.store.memory).aliased && contains(ir::Types::Atomic, use(s.store.memory).dtype),
            "updates something that has no atomic operations");
  }

  void check(const CountDown& s) {
    require(access(s.memory, s.index, 1, Kind::Output) == DType::I32 &&
                define(s.result).dtype == DType::I32,
            "counts in something else than int32");
  }

  void check(const Transfer& s) {
    const Declaration& memory = use(s.memory);
    require(
        memory.kind == Kind::Input || memory.kind == Kind::Output || memory.kind == Kind::Shared,
        "is not with global or shared memory");
    for (const auto& [left, right] : s.conditions) {
      use(left - right);
    }
    const int size = s.count * bytes(memory.dtype);
    require(s.staging ? use(*s.staging).kind == Kind::Shared && size % 16 == 0
                      : std::has_single_bit(static_cast<unsigned>(size)) && size <= 16,
            "has a width that no instruction has");
    require(
        !s.adds || (memory.kind == Kind::Output && memory.aliased && memory.dtype == DType::F32),
        "adds to what is no aliased output of float32");
    require(access(s.array, s.array_index, s.count, Kind::Array) ==
                access(s.memory, s.index, s.count, memory.kind),
            "is between different dtypes");
  }

  void check_loop(Name index, const Block& body) {
    const size_t outer = in_scope_.size();
    define(index);
    check(body);
    leave(outer);
  }

  void check(const For& s) { check_loop(s.index, s.body); }

  void check(const Repeat& s) {
    use(s.count);
    check_loop(s.index, s.body);
  }

  void check(const If& s) {
    use(s.left);
    use(s.right);
    branches_ += s.uniform ? 0 : 1;
    check(s.then);
    check(s.otherwise);
    branches_ -= s.uniform ? 0 : 1;
  }

  void check(const OpaqueZero& s) { check(Define{s.result, 0}); }

  void check(const CheckIndex& s) {
    require(use(s.value) == DType::I64, "checks something that is no i64");
    check(Define{s.result, s.extent});
  }

  void check(const Accumulate& s) {
    for (const Size* index : {&s.index, &s.left, &s.right}) {
      use(*index);
    }
    const Name* other = std::get_if<Name>(&s.value);
    const bool merges = other != nullptr && use(*other).kind == Kind::Accumulator;
    require(use(s.accumulator).kind == Kind::Accumulator &&
                use(s.accumulator).dtype == (merges ? use(*other).dtype : use(s.value)),
            "does not add to an accumulator of its dtype");
  }

  void check(const std::vector<Name>& accumulators, const Team& team) const {
    use(team.parts);
    require(kernel_.threads % (team.reducers * team.stride) == 0,
            "has a team that does not tile the block");
    for (const Name name : accumulators) {
      require(use(name).kind == Kind::Accumulator && lengths_.at(name) == team.rows,
              "needs accumulators, with one element for each row");
    }
  }

  void require_all_threads() const {
    require(branches_ == 0, "is in a branch, which not every thread may take");
  }

  void check(const Combine& s) {
    require_all_threads();
    check(s.accumulators, s.team);
    require(use(s.scratch).kind == Kind::Shared, "has no shared memory");
    if (s.over == Combine::Over::Grid) {
      require(use(s.meeting.workspace).kind == Kind::Workspace, "has no workspace");
      check(Define{s.last, s.meeting.counter + s.meeting.partials + s.team.part});
    }
  }

  void check(const Broadcast& s) { check(s.accumulators, s.team); }

  void check(const Collect& s) {
    check(s.accumulators, s.team);
    use(s.meeting.partials);
    require(use(s.meeting.workspace).kind == Kind::Workspace, "has no workspace");
  }

  void check(const Scan& s) {
    require_all_threads();
    require(use(s.values).dtype == use(s.carry).dtype && use(s.scratch).kind == Kind::Shared,
            "has a carry of another dtype, or no shared memory");
  }

  void check(const CopyBox& s) {
    std::ranges::for_each(s.corner, [&](const Size& each) { use(each); });
    use(s.array_index + s.barrier);
    require(use(s.map).kind == Kind::Map && use(s.array).kind == Kind::Shared &&
                use(s.barriers).kind == Kind::Shared,
            "is not from a map to shared memory");
  }

  void check(const Boxes& s) {
    use(s.barrier + s.value);
    require(use(s.barriers).kind == Kind::Shared, "has no barrier in shared memory");
  }

  void check(const ClearTile& s) { require(use(s.sums).kind == Kind::Array, "has no array"); }

  void check(const MultiplyTiles& s) {
    require_all_threads();
    require(kernel_.threads == s.tile.team() * s.tile.splits, "has a tile for other blocks");
    for (size_t side = 0; side < s.operands.size(); ++side) {
      use(s.offsets[side]);
      require(use(s.operands[side]).kind ==
                      (side == 0 && s.tile.is_layer() ? Kind::Array : Kind::Shared) &&
                  compute_type(use(s.operands[side]).dtype) == use(s.sums).dtype,
              "has an operand outside shared memory, or sums of another dtype");
    }
  }

  void check(const TotalTile& s) {
    require_all_threads();
    require(use(s.totals).kind == Kind::Shared && use(s.totals).dtype == use(s.sums).dtype,
            "has no shared memory of its dtype");
  }

  void check(const MultiplyResident& s) {
    require_all_threads();
    use(s.step);
    require(kernel_.cluster == s.matrix.blocks && use(s.kept).kind == Kind::Array,
            "has a matrix for another cluster, or keeps it outside registers");
    for (const Name name : {s.product, s.row, s.staged, s.scratch, s.barriers}) {
      require(use(name).kind == Kind::Shared, "has an operand outside shared memory");
    }
  }

  void check(const Sync& s) {
    require_all_threads();
    require(s.with != Sync::With::Grid || (kernel_.cooperative && kernel_.resident_blocks > 0),
            "waits for blocks that may not have started");
    require(s.with != Sync::With::Cluster || kernel_.cluster > 1, "is not in a cluster");
  }

  const Kernel& kernel_;
  const Statement* statement_ = nullptr;
  int branches_ = 0;
  std::vector<bool> defined_;
  std::vector<Name> in_scope_;
  std::map<Name, int64_t> lengths_;
};

}  // namespace

void verify(const Kernel& kernel) { Verifier(kernel).check(kernel.body); }

}  // namespace jitfuse::kernel
