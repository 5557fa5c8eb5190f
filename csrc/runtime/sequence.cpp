#include "runtime/sequence.h"

#include <map>
#include <utility>

#include "fusion/cost_model.h"
#include "ir/library.h"
#include "ir/simplify.h"
#include "support/error.h"

namespace jitfuse::runtime {
namespace {

using Role = BufferUse::Role;

LibraryStep describe(const fusion::Segment& segment, ir::SizeProgram& sizes) {
  const ir::Graph& graph = segment.program.graph;
  const auto tensor = [&](int buffer, const ir::Node& node, const ir::Layout& layout) {
    return LibraryStep::Tensor{segment.buffers[buffer], node.dtype, sizes.compute(layout.offset),
                               sizes.compute(node.shape), sizes.compute(layout.strides)};
  };
  const ir::Node& first = graph[segment.program.stores[0].value];
  LibraryStep step{first.library->routine};
  for (const Id id : first.operands) {
    const ir::Node& load = graph[id];
    const auto layout = layout_of(load);
    ensure(layout.has_value(), "an operand of a library step is no view of memory");
    step.operands.push_back(tensor(load.buffer(), load, layout.value()));
  }
  for (const ir::Store& store : segment.program.stores) {
    const ir::Node& result = graph[store.value];
    step.results.emplace_back(result.result(),
                              tensor(store.buffer, result, layout_of(graph, store)));
  }
  return step;
}

/// The bytes that the device could move while it does the arithmetic of a library step or a matmul.
Size work_of(const fusion::Segment& segment) {
  constexpr int kOnTensorCores = 64;  // multiply-adds in the time of a byte
  constexpr int kOnPlainCores = 16;
  const ir::Graph& graph = segment.program.graph;
  if (fusion::multiplies(segment)) {
    const bool is_double = graph[schedule::matmuls_of(graph)[0]].dtype == DType::F64;
    return quotient(ir::multiplications(graph), is_double ? kOnPlainCores : kOnTensorCores);
  }
  const ir::Node& result = graph[segment.program.stores[0].value];
  return !segment.is_routine()
             ? 0
             : quotient(multiplications(graph, result),
                        is_reduced(result.dtype) ? kOnTensorCores : kOnPlainCores);
}

}  // namespace

Sequence::Sequence(compile::Partition whole, size_t given_buffers, ir::SizeProgram& sizes)
    : buffers(whole.buffers.size()) {
  std::map<int, Step*> last_users;
  std::vector<ir::Term> total;
  const auto add_work = [&](const Size& more) {
    total.insert(total.end(), more.terms().begin(), more.terms().end());
  };
  for (fusion::Bundle& bundle : whole.bundles) {
    const char* apart = steps.empty() ? "" : why_apart(steps.back().bundle, bundle);
    Step& step = steps.emplace_back(std::move(bundle));
    step.apart = apart;
    if (step.bundle[0].calls_library()) {
      step.library = describe(step.bundle[0], sizes);
      ++library_steps;
      const auto* foreign = std::get_if<ir::Foreign>(&step.library->routine.kind);
      has_custom_step = has_custom_step || (foreign != nullptr && foreign->is_custom);
    }
    for (const fusion::Segment& segment : step.bundle) {
      for (const int number : segment.buffers) {
        const ir::Buffer& buffer = whole.buffers[number];
        BufferUse& use = buffers[number];
        if (last_users.insert_or_assign(number, &step).second) {
          step.begun.push_back(number);
          use.role = std::cmp_greater_equal(number, given_buffers) ? Role::Intermediate
                     : buffer.address == 0                         ? Role::Output
                                                                   : Role::Input;
          use.bytes = sizes.compute(buffer.length * bytes(buffer.dtype));
        }
        use.in_library = use.in_library || step.library;
      }
      add_work(fusion::bytes_moved(segment.program) + work_of(segment));
      for (const ir::Store& store : segment.program.stores) {
        BufferUse& use = buffers[segment.buffers[store.buffer]];
        use.written = true;
        use.from_library = use.from_library || step.library;
        step.writes_input = step.writes_input || use.role == Role::Input;
      }
    }
  }
  for (const auto& [number, step] : last_users) {
    step->ended.push_back(number);
  }
  work = sizes.compute(Size(std::move(total)));
}

bool Sequence::is_launch_heavy(std::span<const int64_t> registers, const DeviceProperties& device,
                               size_t copies, int64_t bytes) const {
  constexpr double kLibraryStep = 16;  // microseconds
  constexpr double kCopy = 2;
  constexpr double kUneven =
      2;  // the device waits in a run of short steps, however long others are
  const double host =
      fusion::CostModel::kLaunch * static_cast<double>(steps.size() - library_steps) +
      kLibraryStep * static_cast<double>(library_steps);

  return static_cast<double>(registers[work] + 2 * bytes) / device.bytes_per_us +
             kCopy * static_cast<double>(copies) <
         host * kUneven;
}

}  // namespace jitfuse::runtime
