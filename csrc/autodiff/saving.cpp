#include "autodiff/saving.h"

#include <algorithm>

#include "autodiff/min_cut.h"
#include "autodiff/reverse.h"

namespace jitfuse::autodiff {
namespace {

// What a saved byte costs, where reading it once is 20. Holding it adds a little.
constexpr double kSavedByEager = 21;
constexpr double kInMemory = 22;
constexpr double kWritten = 42;
/// An allocation costs the host as much as so many bytes.
constexpr double kAllocationBytes = 16384;
/// What the function saves already costs nearly nothing more.
constexpr double kSavedAlready = 1;
/// A longer chain of instructions takes longer than a trip through memory. Backward would also
/// outgrow a kernel, and each of its parts would compute the chain from the start.
constexpr int kLongestChain = 256;

/// The graph composes such a node with its users, who would then go past a saved copy.
bool is_transparent(Op op) {
  return op == Op::Load || op == Op::Reindex || op == Op::Index || op == Op::Widen ||
         op == Op::Complex || op == Op::Constant || op == Op::Exact || puts(op);
}

/// Each element costs more than a few instructions, or its bits depend on the schedule.
bool cannot_repeat(Op op) {
  return reduces(op) || op == Op::CumSum || op == Op::Scatter || op == Op::Library;
}

/// The sums of an older and a newer value that are themselves the older in such a sum, where a
/// value is the newer for each library step behind it.
std::set<Id> residual_streams(const ir::Graph& graph, std::span<const Id> nodes) {
  std::unordered_map<Id, int> stages;
  std::set<Id> sums;
  std::set<Id> streams;
  for (const Id id : nodes) {
    const ir::Node& node = graph[id];
    int& stage = stages[id];
    for (const Id operand : node.operands) {
      stage = std::max(stage, stages.at(operand) + (node.op == Op::Library ? 1 : 0));
    }
    if (node.op == Op::Narrow && sums.contains(node.operands[0])) {
      sums.insert(id);
    } else if (node.op == Op::Add && stages[node.operands[0]] != stages[node.operands[1]]) {
      Id older = std::ranges::min(node.operands, {}, [&](Id each) { return stages[each]; });
      older = graph[older].op == Op::Widen ? graph[older].operands[0] : older;
      if (sums.contains(older)) {
        streams.insert(older);
      }
      sums.insert(id);
    }
  }
  return streams;
}

/// Plain values that backward needs, and the buffers that it may not read for them.
struct Demand {
  std::vector<Id> values;
  std::set<int> barred;
};

class Saver {
 public:
  Saver(Tape& tape, std::vector<ir::Store>& stores, Homes loaded, const Guards& guards)
      : tape_(tape),
        graph_(tape.plain()),
        stores_(stores),
        homes_(std::move(loaded)),
        guards_(guards) {
    std::vector<Id> roots;
    for (const ir::Store& store : stores) {
      roots.push_back(store.value);
      if (!store.part && tape.keeping(store.buffer) != Keeping::Never &&
          !is_transparent(graph_[store.value].op)) {
        results_.emplace(store.value, Home{store.buffer, store.order});
      }
    }
    const std::vector<Id> forward =
        reach(roots, [&](Id each) { return std::span(graph_[each].operands); });
    written_ = residual_streams(graph_, forward);
    for (const Id id : forward) {
      for (const Id operand :
           graph_[id].op == Op::Library ? graph_[id].operands : std::vector<Id>()) {
        const Id source = source_of(graph_, operand);
        if (!is_transparent(graph_[source].op) && graph_[source].op != Op::Mark) {
          written_.insert(source);
        }
      }
    }
  }

  void choose(Function& function) {
    own_.clear();
    for (const Output& output : function.outputs) {
      own_.insert(tape_.plain_of(output.value));
    }
    const auto spans = spans_of(tape_.marked(), function);
    for (const Id input : function.inputs) {
      function.arrivals.push_back(spans.at(input).outputs);
    }
    // By the span within which backward reads them.
    std::map<Span, std::vector<Id>> uses;
    for (const Id id : function.body) {
      for (const auto& [input, value] : values_needed(tape_, id, guards_)) {
        const Id plain = tape_.plain_of(value);
        function.reads[spans.at(id)].push_back(plain);
        uses[{spans.at(id).outputs, spans.at(input).inputs}].push_back(plain);
      }
    }
    for (const Demand& demand : demands(uses, spans)) {
      save_min_cut(demand, function);
    }
  }

 private:
  /// Only the function's own results are worth computing again although they are in memory.
  bool ends_chain(Id id) const {
    return cannot_repeat(graph_[id].op) || written_.contains(id) || homes_.contains(id) ||
           (results_.contains(id) && !own_.contains(id));
  }

  /// The buffer that can stand for node `id` without a copy, if there is one.
  std::optional<int> buffer_of(Id id) const {
    if (graph_[id].op == Op::Mark) {
      return graph_[graph_[id].operands[0]].buffer();
    }
    const auto result = results_.find(id);
    return result != results_.end() ? std::optional(result->second.buffer) : std::nullopt;
  }

  /// Whether eager reads `buffer` in every backward pass that runs something within `span`.
  bool is_read_by_eager(int buffer, const Span& span,
                        const std::unordered_map<Id, Span>& spans) const {
    BitSet served;
    for (const Id saver : tape_.savers(buffer)) {
      const auto found = spans.find(saver);
      if (found != spans.end() && found->second.outputs.includes(span.outputs)) {
        served |= found->second.inputs;
      }
    }
    return served.includes(span.inputs);
  }

  /// First the values that could be computed from a buffer that is barred to them, then the others.
  std::array<Demand, 2> demands(const std::map<Span, std::vector<Id>>& uses,
                                const std::unordered_map<Id, Span>& spans) const {
    std::vector<Id> all;
    for (const auto& [span, values] : uses) {
      all.insert(all.end(), values.begin(), values.end());
    }
    const auto follow = [&](Id id) {
      return ends_chain(id) ? std::span<const Id>() : graph_[id].operands;
    };
    std::vector<int> buffers;  // those that are kept as eager keeps them
    std::unordered_map<Id, BitSet> sources;
    for (const Id id : reach(all, follow)) {
      BitSet& own = sources[id];
      for (const Id operand : follow(id)) {
        own |= sources.at(operand);
      }
      if (const auto buffer = buffer_of(id); buffer && tape_.keeping(*buffer) == Keeping::AsEager) {
        own.insert(buffers.size());
        buffers.push_back(*buffer);
      }
    }
    std::array<Demand, 2> found;
    for (const auto& [span, values] : uses) {
      BitSet reached;
      std::ranges::for_each(values, [&](Id id) { reached |= sources.at(id); });
      BitSet barred;
      for (size_t at = 0; at < buffers.size(); ++at) {
        if (reached.contains(at) && !is_read_by_eager(buffers[at], span, spans)) {
          barred.insert(at);
          found[0].barred.insert(buffers[at]);
        }
      }
      for (const Id id : values) {
        found[sources.at(id).meets(barred) ? 0 : 1].values.push_back(id);
      }
    }
    return found;
  }

  double bytes_of(const Size& elements, DType dtype) const {
    return static_cast<double>(guards_.hint(elements)) * bytes(dtype);
  }

  double price_of_buffer(int buffer, const Function& function) const {
    const ir::Buffer& memory = tape_.buffers()[buffer];
    return std::ranges::count(function.saved, buffer) > 0
               ? kSavedAlready
               : bytes_of(memory.length, memory.dtype) *
                     (tape_.keeping(buffer) == Keeping::Allowed ? kInMemory : kSavedByEager);
  }

  bool may_read(int buffer, const Demand& demand) const {
    return tape_.keeping(buffer) != Keeping::Never && !demand.barred.contains(buffer);
  }

  /// Where `id` is in memory without another store, or null.
  const Home* home_for(Id id, const Demand& demand) const {
    if (const auto home = homes_.find(id); home != homes_.end()) {
      return &home->second;
    }
    const auto result = results_.find(id);
    return result != results_.end() && may_read(result->second.buffer, demand) ? &result->second
                                                                               : nullptr;
  }

  double price_of(Id id, const Demand& demand, const Function& function) const {
    if (const Home* home = home_for(id, demand)) {
      return price_of_buffer(home->buffer, function);
    }
    const ir::Node& node = graph_[id];
    const bool is_written =
        (node.op == Op::Library || written_.contains(id)) && !results_.contains(id);
    return is_transparent(node.op)
               ? Network::kNever
               : (bytes_of(product(node.shape), node.dtype) + kAllocationBytes) *
                     (is_written ? kInMemory : kWritten);
  }

  void save_min_cut(const Demand& demand, Function& function) {
    const auto is_source = [&](Id id) {
      return ends_chain(id) || (graph_[id].op == Op::Mark && !may_read(*buffer_of(id), demand));
    };
    Network network;
    std::unordered_map<Id, int> vertices;
    std::map<int, int> buffer_vertices;
    std::unordered_map<Id, int> chains;
    std::vector<int> meanings;  // of each vertex: a node, or -1 - buffer
    const auto add_vertex = [&](int meaning, double price) {
      meanings.push_back(meaning);
      return network.add_vertex(price);
    };
    for (const Id id : reach(demand.values, [&](Id each) {
           return is_source(each) ? std::span<const Id>() : graph_[each].operands;
         })) {
      const ir::Node& node = graph_[id];
      const int vertex = vertices[id] = add_vertex(id, price_of(id, demand, function));
      int& chain = chains[id];
      for (const Id operand : is_source(id) ? std::span<const Id>() : node.operands) {
        chain = std::max(chain, chains.at(operand) + info(node.op).cost);
      }
      if (is_source(id) || (chain > kLongestChain && !is_transparent(node.op))) {
        chain = 0;
        network.add_source(vertex);
        continue;
      }
      if (node.op == Op::Load) {
        const auto [buffer, is_first] = buffer_vertices.try_emplace(node.buffer());
        if (is_first) {
          network.add_source(buffer->second = add_vertex(-1 - node.buffer(),
                                                         price_of_buffer(node.buffer(), function)));
        }
        network.add_edge(buffer->second, vertex);
      }
      for (const Id operand : node.operands) {
        network.add_edge(vertices.at(operand), vertex);
      }
    }
    for (const Id id : demand.values) {
      network.add_sink(vertices.at(id));
    }
    for (const int vertex : network.min_cut()) {
      const int meaning = meanings[vertex];
      const int buffer =
          meaning < 0 ? -1 - meaning : (function.homes[meaning] = house(meaning, demand)).buffer;
      if (std::ranges::count(function.saved, buffer) == 0) {
        function.saved.push_back(buffer);
      }
    }
  }

  Home house(Id id, const Demand& demand) {
    if (const Home* home = home_for(id, demand)) {
      return *home;
    }
    const ir::Node& node = graph_[id];
    const Home home{
        tape_.add_buffer({node.dtype, product(node.shape), 0}, Keeping::Anyway),
        node.op == Op::Mark ? order_of(graph_[node.operands[0]]) : preferred_order(node)};
    stores_.push_back({id, home.buffer, home.order});
    return homes_[id] = home;
  }

  /// A copy lies as the original does.
  std::vector<int> order_of(const ir::Node& load) const {
    std::vector<int> order = ir::natural_order(load.shape.size());
    if (const auto layout = ir::strided(load.indices[0], load.shape)) {
      std::ranges::stable_sort(order, std::greater<>(), [&](int axis) {
        return load.shape[axis] == 1 ? INT64_MAX : guards_.hint(layout->strides[axis]);
      });
    }
    return order;
  }

  Tape& tape_;
  const ir::Graph& graph_;
  std::vector<ir::Store>& stores_;
  Homes homes_;       ///< in memory that only backward sees
  Homes results_;     ///< in memory that the pass gives out
  std::set<Id> own_;  ///< the results of the function at hand
  /// What forward writes for its library steps, or to keep it across them. Backward would have to
  /// write it again for its own, or read all that it is the sum of.
  std::set<Id> written_;
  Guards guards_;  ///< a copy, because what rules ask here binds no call
};

}  // namespace

void choose_saved(Tape& tape, std::vector<Function>& functions, std::vector<ir::Store>& stores,
                  const Homes& loaded, const Guards& guards) {
  Saver saver(tape, stores, loaded, guards);
  for (Function& function : functions) {
    saver.choose(function);
  }
}

std::set<int> needed_outside(const Tape& tape, const Function& function, const Span& pass) {
  std::vector<Id> needed;
  for (const auto& [span, values] : function.reads) {
    if (!span.meets(pass)) {
      needed.insert(needed.end(), values.begin(), values.end());
    }
  }
  const ir::Graph& graph = tape.plain();
  std::set<int> buffers;
  reach(needed, [&](Id id) -> std::span<const Id> {
    if (const auto home = function.homes.find(id); home != function.homes.end()) {
      buffers.insert(home->second.buffer);
      return {};
    }
    if (graph[id].op == Op::Load) {
      buffers.insert(graph[id].buffer());
    }
    return graph[id].operands;
  });
  return buffers;
}

}  // namespace jitfuse::autodiff
