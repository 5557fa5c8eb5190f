// Dinic's maximum flow.

#include "autodiff/min_cut.h"

#include <algorithm>

#include "support/error.h"

namespace jitfuse::autodiff {
namespace {

int entry_of(int vertex) { return 2 + 2 * vertex; }
int exit_of(int vertex) { return 3 + 2 * vertex; }

}  // namespace

int Network::add_vertex(double price) {
  const int vertex = static_cast<int>(leaving_.size()) / 2 - 1;
  leaving_.resize(leaving_.size() + 2);
  connect(entry_of(vertex), exit_of(vertex), price);
  return vertex;
}

void Network::add_edge(int from, int to) { connect(exit_of(to), entry_of(from), kNever); }

void Network::add_source(int vertex) { connect(exit_of(vertex), kEnd, kNever); }

void Network::add_sink(int vertex) { connect(kStart, entry_of(vertex), kNever); }

void Network::connect(int from, int to, double room) {
  leaving_[from].push_back(static_cast<int>(arcs_.size()));
  arcs_.push_back({to, room});
  leaving_[to].push_back(static_cast<int>(arcs_.size()));
  arcs_.push_back({from, 0});
}

/// From the start, over arcs that have room; -1 where there is no way.
std::vector<int> Network::distances() const {
  std::vector<int> distance(leaving_.size(), -1);
  distance[kStart] = 0;
  std::vector<int> queue{kStart};
  for (size_t next = 0; next < queue.size(); ++next) {
    for (const int arc : leaving_[queue[next]]) {
      if (arcs_[arc].room > 0 && distance[arcs_[arc].to] < 0) {
        distance[arcs_[arc].to] = distance[queue[next]] + 1;
        queue.push_back(arcs_[arc].to);
      }
    }
  }
  return distance;
}

/// Fills an arc of every shortest path.
void Network::saturate(const std::vector<int>& distance) {
  std::vector<size_t> tried(leaving_.size());
  std::vector<int> path;
  for (;;) {
    const int point = path.empty() ? kStart : arcs_[path.back()].to;
    if (point == kEnd) {
      const auto room_of = [&](int arc) { return arcs_[arc].room; };
      const double flow = room_of(std::ranges::min(path, {}, room_of));
      ensure(flow < kNever / 2, "backward needs a value that cannot be saved");
      for (const int arc : path) {
        arcs_[arc].room -= flow;
        arcs_[arc ^ 1].room += flow;
      }
      path.erase(std::ranges::find(path, 0, room_of), path.end());
    } else if (tried[point] < leaving_[point].size()) {
      const int arc = leaving_[point][tried[point]];
      if (arcs_[arc].room > 0 && distance[arcs_[arc].to] == distance[point] + 1) {
        path.push_back(arc);
      } else {
        ++tried[point];
      }
    } else if (path.empty()) {
      return;
    } else {
      ++tried[arcs_[path.back() ^ 1].to];
      path.pop_back();
    }
  }
}

std::vector<int> Network::min_cut() {
  std::vector<int> distance = distances();
  for (; distance[kEnd] >= 0; distance = distances()) {
    saturate(distance);
  }
  std::vector<int> cut;
  for (int vertex = 0; entry_of(vertex) < std::ssize(leaving_); ++vertex) {
    if (distance[entry_of(vertex)] >= 0 && distance[exit_of(vertex)] < 0) {
      cut.push_back(vertex);
    }
  }
  return cut;
}

}  // namespace jitfuse::autodiff
