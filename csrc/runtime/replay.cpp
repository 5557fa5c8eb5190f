#include "runtime/replay.h"

#include <algorithm>
#include <map>
#include <set>
#include <thread>
#include <utility>

#include "support/debug_stream.h"
#include "support/error.h"
#include "support/hash.h"

namespace jitfuse::runtime {
namespace {

using Role = BufferUse::Role;

constexpr size_t kMostStreams = 64;
constexpr size_t kMostRecordings = 16;  // for each stream
/// A recording costs as much as ten calls, so after the first few there is one in so many calls.
constexpr int64_t kCallsForRecording = 128;
/// What the intermediates of a replayed call may take, and what its library steps may keep.
constexpr int64_t kMostBytes = int64_t{256} << 20;

int64_t aligned(int64_t bytes) {
  constexpr int64_t kAlignment = 256;
  return (bytes + kAlignment - 1) / kAlignment * kAlignment;
}

int64_t peak_bytes(const Sequence& sequence, std::span<const int64_t> registers) {
  const auto bytes = [&](int buffer) {
    const BufferUse& use = sequence.buffers[buffer];
    return use.role == Role::Intermediate || use.from_library ? registers[use.bytes] : 0;
  };
  int64_t live = 0;
  int64_t peak = 0;
  for (const Step& step : sequence.steps) {
    std::ranges::for_each(step.begun, [&](int buffer) { live += bytes(buffer); });
    peak = std::max(peak, live);
    std::ranges::for_each(step.ended, [&](int buffer) { live -= bytes(buffer); });
  }
  return peak;
}

}  // namespace

Replayer::Replayer(const Sequence& sequence, const Target& target)
    : sequence_(sequence), target_(target) {
  // Only buffers of the same size share a place, whatever that size is in a call.
  std::multimap<Register, size_t> vacant;
  std::map<int, size_t> taken;
  std::set<Register> sizes;
  for (const Step& step : sequence.steps) {
    for (const int buffer : step.begun) {
      const BufferUse& use = sequence.buffers[buffer];
      if (use.in_library) {
        sizes.insert(use.bytes);
        if (use.role != Role::Intermediate) {
          tracked_.push_back(buffer);
        }
      } else if (use.role == Role::Intermediate) {
        const auto place = vacant.extract(use.bytes);
        taken[buffer] = place ? place.mapped() : places_.size();
        (place ? places_[place.mapped()] : places_.emplace_back()).push_back(buffer);
      }
    }
    for (const int buffer : step.ended) {
      if (const auto place = taken.extract(buffer)) {
        vacant.emplace(sequence.buffers[buffer].bytes, place.mapped());
      }
    }
    for (const LibraryStep::Tensor& operand :
         step.library ? step.library->operands : std::vector<LibraryStep::Tensor>()) {
      sizes.insert(operand.offset);
      sizes.insert(operand.sizes.begin(), operand.sizes.end());
      sizes.insert(operand.strides.begin(), operand.strides.end());
    }
  }
  library_sizes_.assign(sizes.begin(), sizes.end());
}

bool Replayer::pays(const Run& run) const {
  return sequence_.steps.size() > 1 && run.observer == nullptr && !run.settings.no_graphs &&
         !run.settings.sync && !run.settings.prints(Dump::launch_params) &&
         sequence_.is_launch_heavy(run.registers, target_.properties()) &&
         !target_.is_capturing(run.stream);
}

bool Replayer::replay_stretch(size_t step, const Launches& launches, const Run& run) {
  StreamGraphs* const own =
      launches.size() >= Stretches::kShortest ? graphs_for(run.stream) : nullptr;
  const auto lock = try_lock(own);
  return lock && own->stretches.replay(step, launches, target_, run.stream, run.settings);
}

std::unique_lock<std::mutex> Replayer::try_lock(StreamGraphs* own) {
  return own != nullptr ? std::unique_lock(own->busy, std::try_to_lock)
                        : std::unique_lock<std::mutex>();
}

bool Replayer::replay(const Run& run) {
  StreamGraphs* const own = sequence_.has_custom_step ? nullptr : graphs_for(run.stream);
  const auto lock = try_lock(own);
  if (!lock || own->refused || !stage_moved(*own, run)) {
    return false;
  }
  ++own->calls;
  write_key(*own, run);
  auto& recordings = own->recordings;
  const auto found =
      std::ranges::find_if(recordings, [&](const auto& each) { return each.first == own->key; });
  const bool is_new = found == recordings.end();
  if (is_new && (!deserves_recording(*own) || peak_bytes(sequence_, run.registers) > kMostBytes)) {
    return false;
  }
  void* const workspace = place_intermediates(run);
  // Nothing has run, and what cannot be recorded can still be launched. Memory may come back,
  // and the driver may reject a patch whose graph it would accept if it were recorded anew.
  const auto give_up = [&](const Failure& failure) {
    dump(run.settings, Dump::segments, "a plan that is not replayed",
         [&] { return failure.what(); });
    own->refused = is_new && failure.is_permanent();
    recordings.clear();
    return false;
  };
  try {
    if (!is_new) {
      recordings.splice(recordings.begin(), recordings, found);
      recordings.front().second.patch(run, workspace);
    } else {
      recordings.emplace_front(std::piecewise_construct, std::tie(own->key),
                               std::tie(sequence_, target_, own->staged, run, workspace));
      if (recordings.size() > kMostRecordings) {
        recordings.pop_back();
      }
    }
  } catch (const Failure& failure) {
    return give_up(failure);
  } catch (const std::exception& error) {
    return give_up(Failure::obstacle(error.what()));
  }
  recordings.front().second.launch(run.stream);
  return true;
}

Replayer::StreamGraphs* Replayer::graphs_for(void* stream) {
  const auto is_own = [&](const StreamGraphs& own) { return own.stream == stream; };
  if (StreamGraphs* own = streams_.find(is_own)) {
    return own;
  }
  const std::lock_guard lock(adding_);
  if (StreamGraphs* raced = streams_.find(is_own);
      raced != nullptr || streams_.size() == kMostStreams) {
    return raced;
  }
  auto own = std::make_unique<StreamGraphs>();
  own->stream = stream;
  own->addresses.resize(tracked_.size());
  own->staged.resize(sequence_.buffers.size());
  return &streams_.append(std::move(own));
}

bool Replayer::stage_moved(StreamGraphs& own, const Run& run) const {
  size_t copies = 0;
  int64_t bytes = 0;
  bool possible = true;
  for (size_t at = 0; at < tracked_.size(); ++at) {
    const int buffer = tracked_[at];
    const BufferUse& use = sequence_.buffers[buffer];
    const void* before = std::exchange(own.addresses[at], run.buffers[buffer]);
    if (!own.staged[buffer] &&
        (use.from_library || (before != nullptr && before != run.buffers[buffer]))) {
      own.staged[buffer] = true;
      own.recordings.clear();
    }
    if (own.staged[buffer]) {
      ++copies;
      bytes += run.registers[use.bytes];
      // A copy of an input would not show what kernels have written to it since.
      possible = possible && !(use.role == Role::Input && use.written);
    }
  }
  return copies == 0 || (possible && sequence_.is_launch_heavy(run.registers, target_.properties(),
                                                               copies, bytes));
}

void Replayer::write_key(StreamGraphs& own, const Run& run) const {
  Key& key = own.key;
  key.clear();
  for (const Variant* variant : run.variants) {
    key.push_back(reinterpret_cast<intptr_t>(variant));
  }
  for (const Register size : library_sizes_) {
    key.push_back(run.registers[size]);
  }
  for (const int buffer : tracked_) {
    const auto address = reinterpret_cast<uintptr_t>(run.buffers[buffer]);
    const bool is_input = sequence_.buffers[buffer].role == Role::Input;
    key.push_back(static_cast<int64_t>(!own.staged[buffer] ? address
                                       : is_input          ? address % kLibraryAlignment
                                                           : 0));
  }
}

bool Replayer::deserves_recording(StreamGraphs& own) {
  // Libraries prepare themselves in a thread's first call, which must not be captured.
  uint64_t hash = std::hash<std::thread::id>()(std::this_thread::get_id());
  for (const int64_t word : own.key) {
    hash = mix(hash, word);
  }
  if (std::ranges::count(own.seen, hash) == 0) {
    own.seen.insert(own.seen.begin(), hash);
    own.seen.resize(std::min(own.seen.size(), 4 * kMostRecordings));
    return false;
  }
  const bool affordable =
      own.recorded < static_cast<int64_t>(kMostRecordings) + own.calls / kCallsForRecording;
  own.recorded += affordable ? 1 : 0;
  return affordable;
}

void* Replayer::place_intermediates(const Run& run) const {
  const auto bytes_of = [&](const std::vector<int>& place) {
    return aligned(run.registers[sequence_.buffers[place[0]].bytes]);
  };
  int64_t bytes = 0;
  for (const Variant* variant : run.variants) {
    bytes = std::max(bytes, variant != nullptr ? variant->workspace_bytes(run.registers) : 0);
  }
  for (const std::vector<int>& place : places_) {
    bytes += bytes_of(place);
  }
  auto* next = static_cast<char*>(
      bytes > 0 ? run.framework.allocate(static_cast<int>(run.buffers.size()), bytes) : nullptr);
  for (const std::vector<int>& place : places_) {
    for (const int buffer : place) {
      run.buffers[buffer] = next;
    }
    next += bytes_of(place);
  }
  return next;
}

}  // namespace jitfuse::runtime
