// Making one kernel of segments that have been divided.
#pragma once

#include "fusion/segmenter.h"

namespace jitfuse::fusion {

/// The buffers of the whole that a segment uses.
struct Traffic {
  std::set<int> read;
  std::set<int> written;
};

Traffic traffic_of(const Segment& segment);

bool intersect(const std::set<int>& a, const std::set<int>& b);

/// Whether segment `from` can run in the place of `to`, given those between them.
bool can_move(std::span<const Traffic> traffic, size_t from, size_t to);

/// Its store into that buffer of the whole, or null.
const ir::Store* store_into(const Segment& segment, int buffer);

/// Adds the work of `later` to `whole`. Where it loaded what `whole` stores, it now has the value.
/// `copy` adds any other node. It gives the numbers that the buffers of `later` have in `whole`.
std::vector<int> append(Segment& whole, const Segment& later,
                        const std::function<Id(ir::Node)>& copy);

/// Drops the stores of `segment` into intermediates that no `traffic` reads.
void drop_unread_stores(Segment& segment, std::span<const Traffic> traffic, int given_buffers);

}  // namespace jitfuse::fusion
