#include "autodiff/saving.h"

#include <algorithm>

#include "autodiff/min_cut.h"
#include "autodiff/reverse.h"

namespace jitfuse::autodiff {
namespace {

using ir::Id;
using ir::Op;

// What a saved byte costs, where reading it once is 20. Holding it adds a little.
constexpr double kSavedByEager = 21;
constexpr double kInMemory = 22;
constexpr double kWritten = 42;
/// An allocation costs the host as much as so many bytes.
constexpr double kAllocationBytes = 16384;

/// A longer chain of instructions takes longer than a trip through memory. Backward would also
/// outgrow a kernel, and each of its parts would compute the chain from the start.
constexpr int kLongestChain = 256;

/// The graph composes such a node with its users, who would then go past a saved copy.
bool is_transparent(Op op) {
  return op == Op::Load || op == Op::Reindex || op == Op::Index || op == Op::Widen ||
         op == Op::Complex || op == Op::Constant || op == Op::Exact || puts(op);
}

/// Each element costs more than a few instructions, or its bits depend on the schedule. A mark
/// shields a buffer that is overwritten.
bool cannot_repeat(Op op) {
  return reduces(op) || op == Op::CumSum || op == Op::Scatter || op == Op::Library ||
         op == Op::Mark;
}

class Saver {
 public:
  Saver(Tape& tape, std::vector<ir::Store>& stores, Homes loaded, const ir::Guards& guards)
      : tape_(tape),
        graph_(tape.plain()),
        stores_(stores),
        homes_(std::move(loaded)),
        guards_(guards) {
    for (const ir::Store& store : stores) {
      if (!store.part && tape.keeping(store.buffer) != Keeping::Never &&
          !is_transparent(graph_[store.value].op)) {
        if (homes_.emplace(store.value, Home{store.buffer, store.order}).second) {
          results_.insert(store.value);
        }
      }
    }
    std::vector<Id> roots;
    std::ranges::transform(stores, std::back_inserter(roots), &ir::Store::value);
    for (const Id id : reach(roots, [&](Id each) { return std::span(graph_[each].operands); })) {
      for (const Id operand :
           graph_[id].op == Op::Library ? graph_[id].operands : std::vector<Id>()) {
        if (const Id source = source_of(graph_, operand); !is_transparent(graph_[source].op)) {
          operands_.insert(source);
        }
      }
    }
  }

  void choose(Function& function) {
    std::vector<Id> needed;
    function.serves_outputs_in_turn = !function.shared.empty();
    for (const Id id : function.body) {
      for (const Id value : values_needed(tape_, id, guards_)) {
        needed.push_back(tape_.plain_of(value));
        if (tape_.marked().is_active(value) && std::ranges::binary_search(function.shared, id)) {
          function.serves_outputs_in_turn = false;
        }
      }
    }
    std::set<Id> own;
    for (const Id output : function.outputs) {
      own.insert(tape_.plain_of(output));
    }
    cut(needed, own, function);
  }

 private:
  double bytes_of(const ir::Size& elements, ir::DType dtype) const {
    return static_cast<double>(guards_.hint(elements)) * bytes(dtype);
  }

  double price_of_buffer(int buffer) const {
    const ir::Buffer& memory = tape_.buffers()[buffer];
    return bytes_of(memory.length, memory.dtype) *
           (tape_.keeping(buffer) == Keeping::Anyway ? kSavedByEager : kInMemory);
  }

  double price_of(Id id) const {
    if (const auto home = homes_.find(id); home != homes_.end()) {
      return price_of_buffer(home->second.buffer);
    }
    const ir::Node& node = graph_[id];
    const bool is_written = node.op == Op::Library || operands_.contains(id);
    return is_transparent(node.op)
               ? Network::kNever
               : (bytes_of(product(node.shape), node.dtype) + kAllocationBytes) *
                     (is_written ? kInMemory : kWritten);
  }

  /// Only the function's `own` results are worth computing again although they are in memory.
  void cut(const std::vector<Id>& needed, const std::set<Id>& own, Function& function) {
    const auto is_source = [&](Id id) {
      return cannot_repeat(graph_[id].op) || operands_.contains(id) ||
             (homes_.contains(id) && !(own.contains(id) && results_.contains(id)));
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
    for (const Id id : reach(needed, [&](Id each) {
           return is_source(each) ? std::span<const Id>() : graph_[each].operands;
         })) {
      const ir::Node& node = graph_[id];
      const int vertex = vertices[id] = add_vertex(id, price_of(id));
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
        const auto [buffer, is_first] = buffer_vertices.try_emplace(node.tag);
        if (is_first) {
          network.add_source(buffer->second = add_vertex(-1 - node.tag, price_of_buffer(node.tag)));
        }
        network.add_edge(buffer->second, vertex);
      }
      for (const Id operand : node.operands) {
        network.add_edge(vertices.at(operand), vertex);
      }
    }
    for (const Id id : needed) {
      network.add_sink(vertices.at(id));
    }
    for (const int vertex : network.cheapest_cut()) {
      const int meaning = meanings[vertex];
      function.saved.push_back(meaning < 0 ? -1 - meaning
                                           : (function.homes[meaning] = home_of(meaning)).buffer);
    }
  }

  const Home& home_of(Id id) {
    const auto [home, is_new] = homes_.try_emplace(id);
    if (is_new) {
      const ir::Node& node = graph_[id];
      home->second = {tape_.add_buffer({node.dtype, product(node.shape), 0}, Keeping::Anyway),
                      preferred_order(node)};
      stores_.push_back({id, home->second.buffer, home->second.order});
    }
    return home->second;
  }

  Tape& tape_;
  const ir::Graph& graph_;
  std::vector<ir::Store>& stores_;
  Homes homes_;
  std::set<Id> results_;
  /// What forward writes for its library steps. Backward would have to write it again for its own.
  std::set<Id> operands_;
  ir::Guards guards_;  ///< a copy, because what rules ask here binds no call
};

}  // namespace

void choose_saved(Tape& tape, std::vector<Function>& functions, std::vector<ir::Store>& stores,
                  const Homes& loaded, const ir::Guards& guards) {
  Saver saver(tape, stores, loaded, guards);
  for (Function& function : functions) {
    saver.choose(function);
  }
}

}  // namespace jitfuse::autodiff
