#include "kernel/printer.h"

#include <array>
#include <ostream>

#include "support/match.h"
#include "support/text.h"

namespace jitfuse::kernel {
namespace {

std::string to_string(const Kernel& kernel, const Operand& operand) {
  return match(
      operand, [&](Name name) { return kernel::to_string(kernel, name); },
      [](const Literal& literal) { return ir::to_string(literal.number, literal.dtype); });
}

void print(std::ostream& out, const Kernel& kernel, const Block& block, std::optional<int> depth) {
  const auto listed = [&](const Statement& each) { return Listing{kernel, each, depth}; };
  out << (depth ? join(block, "", listed) : str(" { ", join(block, "; ", listed), " }"));
}

}  // namespace

std::string to_string(const Kernel& kernel, Name name) {
  return name >= 0 && name < std::ssize(kernel.declarations) ? kernel[name].spelling
         : kernel.declarations.empty()                       ? str("%", name)
                                                             : str("<undeclared ", name, ">");
}

std::string to_string(const Kernel& kernel, const Size& index) {
  return ir::to_string(index, [&](const ir::Atom& atom) {
    return atom->kind == ir::Atom::Kind::Symbol ? str("s", atom->id) : to_string(kernel, atom->id);
  });
}

std::string to_string(const Kernel& kernel, const Statement& statement) {
  const auto show = [&](const auto& part) { return to_string(kernel, part); };
  const auto element = [&](Name memory, const Size& index) {
    return str(show(memory), "[", show(index), "]");
  };
  const auto team = [&](const Team& t) {
    return str(" over ", t.reducers, " threads ", t.stride, " apart in ", show(t.parts), " blocks");
  };
  return match(
      statement.get(),
      [&](const Compute& s) {
        return str(show(s.result), " = ", s.op, ".", s.dtype, " ", join(s.operands, ", ", show));
      },
      [&](const Define& s) { return str(show(s.result), " = ", show(s.index)); },
      [&](const Allocate& s) {
        return str("allocate ", s.count > 0 ? element(s.result, s.count) : show(s.result));
      },
      [&](const Assign& s) { return str(show(s.target), " = ", show(s.value)); },
      [&](const Load& s) { return str(show(s.result), " = ", element(s.memory, s.index)); },
      [&](const Store& s) { return str(element(s.memory, s.index), " = ", show(s.value)); },
      [&](const Atomic& s) {
        return str(s.put, " ", element(s.store.memory, s.store.index), ", ", show(s.store.value));
      },
      [&](const CountDown& s) {
        return str(show(s.result), " = count down ", element(s.memory, s.index));
      },
      [&](const Transfer& s) {
        return str(
            s.adds ? "add " : "transfer ", s.count, ": ", element(s.array, s.array_index), " <-> ",
            element(s.memory, s.index), s.staging ? " through " + show(*s.staging) : "",
            join(s.conditions, "",
                 [&](const auto& c) { return str(" if ", show(c.first), " < ", show(c.second)); }));
      },
      [&](const CopyBox& s) {
        return str(element(s.array, s.array_index), " <- box of ", show(s.map), " at ",
                   join(s.corner, ", ", show), " for ", element(s.barriers, s.barrier));
      },
      [&](const Boxes& s) {
        return str(s.what == Boxes::Do::Expect ? "expect " : "wait for phase ", show(s.value),
                   " at ", element(s.barriers, s.barrier));
      },
      [&](const For& s) { return str("for ", show(s.index), " < ", s.count, ":"); },
      [&](const Repeat& s) { return str("repeat ", show(s.index), " < ", show(s.count), ":"); },
      [&](const OpaqueZero& s) { return str(show(s.result), " = opaque zero"); },
      [&](const CheckIndex& s) {
        return str(show(s.result), " = check ", show(s.value), " < ", show(s.extent));
      },
      [&](const Accumulate& s) {
        return str(
            element(s.accumulator, s.index), " <- ", show(s.value),
            s.right == 1 && s.left == 0 ? "" : str(" if ", show(s.left), " < ", show(s.right)));
      },
      [&](const Combine& s) {
        constexpr std::array kSpans = {"block", "cluster", "grid"};
        return str(name_in(kSpans, s.over), " combine ", join(s.accumulators, ", ", show),
                   team(s.team));
      },
      [&](const Broadcast& s) {
        return str("grid ", s.sends ? "send " : "receive ", join(s.accumulators, ", ", show));
      },
      [&](const Collect& s) {
        return str("grid collect ", join(s.accumulators, ", ", show), team(s.team));
      },
      [&](const Scan& s) {
        return str("scan ", show(s.values), " from ", show(s.carry), team(s.team));
      },
      [&](const ClearTile& s) { return str("clear ", show(s.sums)); },
      [&](const MultiplyTiles& s) {
        const auto operand = [&](int at) { return element(s.operands[at], s.offsets[at]); };
        return str(show(s.sums), " <- ",
                   s.tile.depth > 0
                       ? str("softmax(", operand(0), " + ", ir::to_string(s.scale, DType::F32),
                             " * ", operand(2), " times ", operand(3), ")")
                       : operand(0),
                   " times ", operand(1), " ", s.tile, ", K-major ",
                   join(std::span(s.tile.k_major).first(s.tile.depth > 0 ? 4 : 2)));
      },
      [&](const TotalTile& s) { return str(show(s.totals), " = total of ", show(s.sums)); },
      [&](const MultiplyResident& s) {
        return str(show(s.product), " = ", show(s.row), " times ", show(s.kept), " and ",
                   show(s.staged), " as ", s.matrix);
      },
      [&](const Sync& s) {
        constexpr std::array kPeers = {"transfers", "block", "cluster", "grid", "warpgroups"};
        return str("sync with ", name_in(kPeers, s.with),
                   s.pending > 0 ? str(" but the last ", s.pending, " batches") : "");
      },
      [&](const If& s) { return str("if ", show(s.left), " < ", show(s.right), ":"); });
}

std::ostream& operator<<(std::ostream& out, const Listing& listing) {
  const auto& [kernel, statement, depth] = listing;
  const std::string indent(2 * static_cast<size_t>(depth.value_or(0)), ' ');
  const auto inner = depth ? std::optional(*depth + 1) : std::nullopt;
  out << indent << to_string(kernel, statement) << (depth ? "\n" : "");
  if (const auto* loop = std::get_if<For>(&statement)) {
    print(out, kernel, loop->body, inner);
  } else if (const auto* repeat = std::get_if<Repeat>(&statement)) {
    print(out, kernel, repeat->body, inner);
  } else if (const auto* test = std::get_if<If>(&statement)) {
    print(out, kernel, test->then, inner);
    if (!test->otherwise.empty()) {
      out << (depth ? indent + "else:\n" : " else:");
      print(out, kernel, test->otherwise, inner);
    }
  }
  return out;
}

std::ostream& operator<<(std::ostream& out, const Statement& statement) {
  return out << Listing{Kernel(), statement};
}

std::ostream& operator<<(std::ostream& out, const Kernel& kernel) {
  out << "kernel " << kernel.name << " on " << kernel.blocks << " blocks of " << kernel.threads
      << " threads\n";
  for (const Parameter& parameter : kernel.parameters) {
    out << "  parameter " << to_string(kernel, parameter.name) << " = "
        << (parameter.buffer >= 0 ? str("b", parameter.buffer) : str(parameter.value)) << '\n';
  }
  print(out, kernel, kernel.body, 1);
  return out;
}

}  // namespace jitfuse::kernel
