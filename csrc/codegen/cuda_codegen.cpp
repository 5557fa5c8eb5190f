// PYTORCH_JIT_LOG_LEVEL selects by file name, so this file must keep its own.

#include "codegen/cuda_codegen.h"

#include <c10/util/StringUtil.h>
#include <torch/csrc/jit/jit_log.h>

#include <cmath>

#include "codegen/preamble.h"
#include "kernel/printer.h"
#include "support/match.h"
#include "support/text.h"

namespace jitfuse::codegen {
namespace {

using Kind = kernel::Declaration::Kind;

std::string_view type(DType dtype) { return info(dtype).cuda_name; }

std::string floating_literal(double value, DType dtype) {
  std::string text = ir::to_string(std::abs(value), dtype);
  if (!std::isfinite(value)) {
    text = str(std::isnan(value) ? "not_a_number<" : "infinity<", type(dtype), ">()");
  } else {
    text += str(text.find_first_of(".e") == std::string::npos ? ".0" : "",
                dtype == DType::F32 ? "f" : "");
  }
  return std::signbit(value) ? str("(-", text, ")") : text;
}

std::string literal(const kernel::Literal& literal) {
  if (const double* real = std::get_if<double>(&literal.number)) {
    return floating_literal(*real, literal.dtype);
  }
  const int64_t value = std::get<int64_t>(literal.number);
  if (literal.dtype == DType::Bool) {
    return value != 0 ? "true" : "false";
  }
  // The lowest int64 has no literal: its digits alone are out of range.
  return str("(", type(literal.dtype), ")",
             value == INT64_MIN ? "(-9223372036854775807 - 1)" : str(value));
}

class Printer {
 public:
  explicit Printer(const kernel::Kernel& kernel) : kernel_(kernel) {}

  std::string function() {
    for (const std::string& comment : kernel_.comments) {
      line("// ", comment);
    }
    line("extern \"C\" __global__ void __launch_bounds__(", kernel_.threads,
         kernel_.resident_blocks > 0 ? str(", ", kernel_.resident_blocks) : "", ") ", kernel_.name,
         "(\n    ",
         join(kernel_.parameters, ",\n    ", [&](const auto& p) { return parameter(p.name); }),
         ") {");
    for (const auto& [pointer, count] : kernel_.prefetches) {
      line("  prefetch(", name(pointer), ", ", name(count), ");");
    }
    if (kernel_.starts_early) {
      line("  if (!wait_for_previous_kernel()) return;");
    }
    print(kernel_.body);
    line("}");
    return std::move(text_);
  }

 private:
  template <class... Parts>
  void line(const Parts&... parts) {
    text_ += str(std::string(2 * depth_, ' '), parts..., '\n');
  }

  const std::string& name(kernel::Name name) const { return kernel_[name].spelling; }
  std::string index(const Size& index) const { return to_string(kernel_, index); }

  std::string operand(const kernel::Operand& operand) const {
    return match(
        operand, [&](kernel::Name n) { return name(n); },
        [](const kernel::Literal& l) { return literal(l); });
  }

  std::string parameter(kernel::Name parameter) const {
    const auto& [spelling, kind, dtype, reduction, intake, aliased] = kernel_[parameter];
    switch (kind) {
      case Kind::Input:
        return str(aliased ? "Aliased<" : "Input<", type(dtype), "> ", spelling);
      case Kind::Output:
        return str(aliased ? "Aliased<" : "Output<", type(dtype), "> ", spelling);
      case Kind::Map:
        return "const __grid_constant__ TensorMap " + spelling;
      case Kind::Workspace:
        return "char* " + spelling;
      case Kind::Divisor:
        return str("Divisor<", type(dtype), "> ", spelling);
      default:
        return str(type(dtype), " ", spelling);
    }
  }

  /// ptxas 13.0 may take a constant out of an unsigned index and add it to the address instead,
  /// even if the rest has wrapped below zero. With a sign, that is right.
  std::string offset(kernel::Name memory, const Size& at) const {
    const bool is_global =
        kernel_[memory].kind == Kind::Input || kernel_[memory].kind == Kind::Output;
    return is_global && kernel_.index_type == DType::U32 && at.constant_term() > 0 && !at.constant()
               ? str("int(", index(at), ")")
               : index(at);
  }

  std::string address(kernel::Name memory, const Size& at) const {
    const std::string text = offset(memory, at);
    const bool is_sum = at.terms().size() > 1 && !text.starts_with("int(");
    return at == 0 ? name(memory) : str(name(memory), " + ", is_sum ? str("(", text, ")") : text);
  }

  void define(kernel::Name result, const std::string& value) {
    line("const ", type(kernel_[result].dtype), " ", name(result), " = ", value, ";");
  }

  std::string cast(const std::string& value, DType dtype) const {
    if (is_reduced(dtype)) {
      return str("widen(narrow<", type(dtype), ">(", value, "))");
    }
    return dtype == DType::Bool ? value + " != 0" : str("(", type(dtype), ")", value);
  }

  /// Fills in a spelling from primitives.def.
  std::string apply(const kernel::Compute& s) const {
    const ir::Primitive& primitive = info(s.op);
    const DType dtype = kernel_.dtype(s.operands.back());
    const std::string_view spelling =
        is_floating(dtype) || primitive.integer.empty() ? primitive.floating : primitive.integer;
    std::string text;
    for (size_t at = 0; at < spelling.size(); ++at) {
      if (spelling[at] == '$') {
        text += operand(s.operands[spelling[++at] - '0']);
      } else if (spelling[at] != '#') {
        text += spelling[at];
      } else if (dtype == DType::F32) {
        text += 'f';
      }
    }
    if (spelling.find('$') == std::string_view::npos) {
      text += str("(", join(s.operands, ", ", [&](const auto& o) { return operand(o); }), ")");
    }
    return text;
  }

  void print(const kernel::Block& block) {
    ++depth_;
    for (const kernel::Statement& statement : block) {
      std::visit([&](const auto& s) { print(s); }, statement.get());
    }
    --depth_;
  }

  void print(const kernel::Compute& s) {
    define(s.result, s.op == Op::Cast ? cast(operand(s.operands[0]), s.dtype) : apply(s));
  }

  void print(const kernel::Define& s) { define(s.result, index(s.index)); }

  void print(const kernel::OpaqueZero& s) { define(s.result, "opaque_zero()"); }

  void print(const kernel::CheckIndex& s) {
    define(s.result, str("check_index(", operand(s.value), ", ", index(s.extent),
                         ", \"jitfuse: an index of ", s.culprit, " is out of range\")"));
  }

  void print(const kernel::Allocate& s) {
    const auto& [spelling, kind, dtype, reduction, intake, aliased] = kernel_[s.result];
    if (kind == Kind::Shared) {
      line(type(dtype), "* const ", spelling, " = (", type(dtype), "*)shared_memory(",
           index(s.offset), ");");
    } else if (kind == Kind::Accumulator) {
      constexpr std::array kPrefixes = {"", "Long", "Short"};
      line(kPrefixes[static_cast<size_t>(intake)], info(reduction).floating, "<", type(dtype), "> ",
           spelling, "[", s.count, "];");
    } else {
      line(type(dtype), " ", spelling, s.count > 0 ? str("[", s.count, "];") : ";");
    }
  }

  void print(const kernel::Assign& s) { line(name(s.target), " = ", operand(s.value), ";"); }

  void print(const kernel::Load& s) {
    const std::string element = str(name(s.memory), "[", offset(s.memory, s.index), "]",
                                    kernel_[s.memory].kind == Kind::Accumulator ? ".result()" : "");
    define(s.result, is_reduced(kernel_[s.memory].dtype) ? str("widen(", element, ")") : element);
  }

  void print(const kernel::Store& s) {
    const DType dtype = kernel_[s.memory].dtype;
    line(name(s.memory), "[", offset(s.memory, s.index), "] = ",
         is_reduced(dtype) ? str("narrow<", type(dtype), ">(", operand(s.value), ")")
                           : operand(s.value),
         ";");
  }

  void print(const kernel::Atomic& s) {
    line(info(s.put).floating, "(", name(s.store.memory), "[",
         offset(s.store.memory, s.store.index), "], ", operand(s.store.value), ");");
  }

  void print(const kernel::CountDown& s) {
    define(s.result,
           str("atomicAdd(&", name(s.memory), "[", offset(s.memory, s.index), "], -1) - 1"));
  }

  void print(const kernel::Transfer& s) {
    const std::string array = address(s.array, s.array_index);
    const std::string memory = address(s.memory, s.index);
    const std::string types = str("<", type(kernel_[s.memory].dtype), ", ", s.count, ">(");
    if (s.staging && kernel_[s.memory].kind == Kind::Input) {
      line("load_across_warp", types, array, ", ", memory, ", ", name(*s.staging), ");");
    } else if (s.staging) {
      line("store_across_warp", types, memory, ", ", array, ", ", name(*s.staging), ");");
    } else if (s.adds) {
      line("add_floats<", s.count, ">(", memory, ", ", array, ");");
    } else if (kernel_[s.memory].kind == Kind::Output) {
      line("store", types, memory, ", ", array, ");");
    } else if (kernel_[s.memory].kind == Kind::Shared) {
      line("load_shared", types, array, ", ", memory, ");");
    } else {
      line(kernel_[s.array].kind == Kind::Shared ? "copy_async" : "load", types, array, ", ",
           memory, s.conditions.empty() ? "" : ", ",
           join(s.conditions, " && ",
                [&](const auto& c) { return str(index(c.first), " < ", index(c.second)); }),
           ");");
    }
  }

  void print(const kernel::CopyBox& s) {
    line(s.corner.size() > 3 ? "copy_windows<" : "copy_box<", s.bytes, ">(",
         address(s.array, s.array_index), ", ", name(s.map), ", ", address(s.barriers, s.barrier),
         ", ", join(s.corner, ", ", [&](const Size& each) { return index(each); }), ");");
  }

  void print(const kernel::Boxes& s) {
    line(s.what == kernel::Boxes::Do::Expect ? "expect_boxes(" : "wait_for_boxes(",
         address(s.barriers, s.barrier), ", ", index(s.value), ");");
  }

  void print(const kernel::Accumulate& s) {
    const std::string at = str("[", index(s.index), "]");
    const auto* other = std::get_if<kernel::Name>(&s.value);
    const bool merges = other != nullptr && kernel_[*other].kind == Kind::Accumulator;
    const std::string target = str(name(s.accumulator), at);
    const std::string test = str(index(s.left), " < ", index(s.right));
    if (s.left == 0 && s.right == 1) {
      line(target, merges ? ".merge(" : ".add(", operand(s.value), merges ? at : "", ");");
    } else if (kernel_[s.accumulator].reduction == Op::SumExp ||
               kernel_[s.accumulator].intake == kernel::Declaration::Intake::Step) {
      line(target, ".add(", operand(s.value), ", ", test, ");");  // a weight needs no branch
    } else {
      line("if (", test, ") ", target, ".add(", operand(s.value), ");");
    }
  }

  std::string team(const kernel::Team& team) const {
    return str("Team<", kernel_.threads, ", ", team.reducers, ", ", team.stride, ", ", team.rows,
               ">");
  }

  std::string names(const std::vector<kernel::Name>& all) const {
    return join(all, ", ", [&](kernel::Name each) { return name(each); });
  }

  void print(const kernel::Combine& s) {
    const auto& [workspace, counter, partials] = s.meeting;
    const std::string rest = str(name(s.scratch), ", ", names(s.accumulators), ")");
    if (s.over == kernel::Combine::Over::Block) {
      line("block_reduce<", team(s.team), s.everyone ? ", true>(" : ", false>(", rest, ";");
    } else if (s.over == kernel::Combine::Over::Cluster) {
      line("cluster_reduce<", kernel_.cluster, ">(", index(s.team.part), ", ", rest, ";");
    } else {
      define(s.last, str("grid_reduce<", team(s.team), ">(", address(workspace, counter), ", ",
                         address(workspace, partials), ", ", index(s.team.part), ", ",
                         index(s.team.parts), ", ", rest));
    }
  }

  void print(const kernel::Broadcast& s) {
    line(s.sends ? "grid_send<" : "grid_receive<", team(s.team), ">(",
         address(s.meeting.workspace, s.meeting.partials), ", ", index(s.team.parts), ", ",
         names(s.accumulators), ");");
  }

  void print(const kernel::Collect& s) {
    line("grid_collect<", team(s.team), ">(", address(s.meeting.workspace, s.meeting.partials),
         ", ", s.pitch, ", ", index(s.team.parts), ", ", names(s.accumulators), ");");
  }

  void print(const kernel::Scan& s) {
    line("block_scan<", team(s.team), ">(", names({s.scratch, s.carry, s.values}), ");");
  }

  static std::string tile(const schedule::Tile& t) {
    constexpr std::array kCores = {"plain", "f16", "bf16", "tf32", "f64"};
    if (t.is_layer()) {
      return str("Layer<Cores::", kCores[static_cast<size_t>(t.cores)], ", ", t.columns, ", ", t.k,
                 ", ", join(t.used), t.k_major[1] ? ", true>" : ", false>");
    }
    const bool attends = t.depth > 0;
    const char* groups = t.parts() > 0 ? "FloatGroups" : "HalfGroups";
    return str(attends           ? "Attention"
               : t.by_warpgroups ? groups
                                 : "Tile",
               "<Cores::", kCores[static_cast<size_t>(t.cores)], ", ", t.rows, ", ", t.columns,
               ", ", t.by_warpgroups ? str(t.lag) : str(t.k, ", ", attends ? t.depth : t.splits),
               ", ",
               join(std::span(t.k_major).subspan(attends ? 1 : 0, attends ? 3 : 2), ", ",
                    [](bool is) { return is ? "true" : "false"; }),
               ">");
  }

  void print(const kernel::ClearTile& s) { line(tile(s.tile), "::clear(", name(s.sums), ");"); }

  void print(const kernel::MultiplyTiles& s) {
    line(tile(s.tile), "::multiply(", name(s.sums),
         join(ir::natural_order(s.operands.size()), "",
              [&](int at) { return str(", ", address(s.operands[at], s.offsets[at])); }),
         s.tile.depth > 0 ? ", " + operand(kernel::Literal{ir::convert(s.scale, DType::F32)}) : "",
         ");");
  }

  void print(const kernel::TotalTile& s) {
    const auto [row, column] = s.tile.pitches();
    line(tile(s.tile), "::total<", row, s.tile.by_warpgroups ? str(", ", column) : "", ">(",
         names({s.totals, s.sums}), ");");
  }

  void print(const kernel::MultiplyResident& s) {
    const auto& [blocks, rows, groups, splits, chunks, kept] = s.matrix;
    line("Resident<", join(std::array{kernel_.threads, blocks, rows, groups, splits, chunks, kept}),
         ">::multiply(", names({s.product, s.row, s.kept, s.staged, s.scratch, s.barriers}), ", ",
         index(s.step), ");");
  }

  void print(const kernel::Sync& s) {
    if (s.with == kernel::Sync::With::Grid) {
      line("grid_sync(", address(s.meeting.workspace, s.meeting.counter), ", ", index(s.parts),
           ");");
    } else if (s.with == kernel::Sync::With::Transfers) {
      line("wait_for_copies<", s.pending, ">();");
    } else if (s.with == kernel::Sync::With::Warpgroups) {
      line("release_to_warpgroups();");
      line("__syncthreads();");
    } else {
      line(s.with == kernel::Sync::With::Block ? "__syncthreads();" : "cluster_sync();");
    }
  }

  void loop(const char* pragma, kernel::Name variable, const Size& count,
            const kernel::Block& body) {
    const std::string& i = name(variable);
    line(pragma);
    line("for (", type(kernel_[variable].dtype), " ", i, " = 0; ", i, " < ", index(count), "; ++",
         i, ") {");
    print(body);
    line("}");
  }

  void print(const kernel::For& s) { loop("#pragma unroll", s.index, s.count, s.body); }
  void print(const kernel::Repeat& s) { loop("#pragma unroll 1", s.index, s.count, s.body); }

  void print(const kernel::If& s) {
    line("if (", index(s.left), " < ", index(s.right), ") {");
    print(s.then);
    if (!s.otherwise.empty()) {
      line("} else {");
      print(s.otherwise);
    }
    line("}");
  }

  const kernel::Kernel& kernel_;
  std::string text_;
  size_t depth_ = 0;
};

}  // namespace

bool logs_kernels() { return GRAPH_DEBUG_ENABLED; }

std::string generate_cuda(const kernel::Kernel& kernel, int64_t blocks) {
  const std::string function = Printer(kernel).function();
  std::string source = preamble_for(function) + function;

  GRAPH_DEBUG("Fused TE CUDA kernel:\n", source, "gpu_block_extents: (", std::to_string(blocks),
              ", 1, 1)\n", "gpu_thread_extents: (", kernel.threads, ", 1, 1)");
  return source;
}

}  // namespace jitfuse::codegen
