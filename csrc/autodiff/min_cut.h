#pragma once

#include <vector>

namespace jitfuse::autodiff {

/// A directed graph in which vertices, not edges, have a price.
class Network {
 public:
  static constexpr double kNever = 1e30;

  /// Gives the number of the new vertex.
  int add_vertex(double price);
  void add_edge(int from, int to);
  void add_source(int vertex);
  void add_sink(int vertex);

  /// The cheapest set of vertices that lies on every path from a source to a sink. Of several, it
  /// is the one nearest to the sinks.
  std::vector<int> min_cut();

 private:
  /// Each vertex is two points with an arc between them. Arcs point from the sinks to the sources.
  struct Arc {
    int to;
    double room;
  };
  static constexpr int kStart = 0;
  static constexpr int kEnd = 1;

  void connect(int from, int to, double room);
  std::vector<int> distances() const;
  void saturate(const std::vector<int>& distance);

  std::vector<Arc> arcs_;  ///< each beside its reverse
  std::vector<std::vector<int>> leaving_ = std::vector<std::vector<int>>(2);
};

}  // namespace jitfuse::autodiff
