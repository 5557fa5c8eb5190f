// What the threads of a row do together. Each function takes a group of accumulators, which share
// its barriers, and merges in an order that depends only on the launch's shape.

/// Team: the Reducers threads, Stride apart, that share Rows rows.
template <int Threads, int Reducers, int Stride, int Rows>
struct Team {
  static constexpr int threads = Threads, reducers = Reducers, stride = Stride, rows = Rows;
  static constexpr int span = Reducers * Stride, slots = Threads / Reducers;
  static __device__ unsigned reducer() { return threadIdx.x % span / Stride; }
  static __device__ unsigned slot() { return threadIdx.x / span * Stride + threadIdx.x % Stride; }
};

/// Records: an array in memory, each record with one accumulator of each type.
template <class... All>
struct Records {
  static constexpr int alignment = ((alignof(All) == 8) || ...) ? 8 : 4;
  template <class One>
  static constexpr int bytes_of = sizeof(One) < alignment ? alignment : sizeof(One);
  static constexpr int record_bytes = (bytes_of<All> + ...);
  unsigned char* memory;

  __device__ void write(unsigned record, const All&... all) const {
    unsigned char* at = memory + record * record_bytes;
    ((*(All*)at = all, at += bytes_of<All>), ...);
  }
  __device__ void merge_into(unsigned record, All&... all) const {
    const unsigned char* at = memory + record * record_bytes;
    ((all.merge(*(const All*)at), at += bytes_of<All>), ...);
  }
  /// Reads the record whether it is wanted or not, so that the load needs no branch.
  __device__ void merge_if(bool wanted, unsigned record, All&... all) const {
    const unsigned char* at = memory + record * record_bytes;
    ((all.merge(or_identity(wanted, *(const All*)at)), at += bytes_of<All>), ...);
  }
  template <class One>
  static __device__ One or_identity(bool wanted, One one) {
    return wanted ? one : One();
  }
};

/// from_lane: `value` as the warp's thread `lane` has it.
template <class T>
__device__ inline T from_lane(T value, unsigned lane) {
  unsigned words[(sizeof(T) + 3) / 4] = {};
  memcpy(words, &value, sizeof(T));
#pragma unroll
  for (unsigned& word : words) {
    word = __shfl_sync(~0u, word, lane);
  }
  memcpy(&value, words, sizeof(T));
  return value;
}

/// merge_across: both of two threads end with the same bits.
template <class Accumulator>
__device__ inline void merge_across(Accumulator& own, unsigned distance) {
  const Accumulator other = from_lane(own, threadIdx.x % 32 ^ distance);
  const bool upper = Accumulator::ordered && (threadIdx.x & distance) != 0;
  const Accumulator second = upper ? own : other;
  own = upper ? other : own;
  own.merge(second);
}

/// merge_pairwise: `Count` accumulators, `Pitch` bytes apart, as a tree, which rounds the least.
template <class One, int Count, int Pitch>
__device__ inline One merge_pairwise(const unsigned char* first) {
  if constexpr (Count == 1) {
    return *(const One*)first;
  } else {
    One total = merge_pairwise<One, Count / 2, Pitch>(first);
    total.merge(merge_pairwise<One, Count - Count / 2, Pitch>(first + Count / 2 * Pitch));
    return total;
  }
}

/// merge_records: the totals of `Count` records, `Stride` apart. Whole warps call it.
template <int Count, int Stride, class... All>
__device__ inline void merge_records(Records<All...> records, unsigned first, All&... all) {
  constexpr int bytes = Records<All...>::record_bytes;
  ((all = All()), ...);
  if constexpr (!(All::ordered || ...) && (Stride > 1 || Count * bytes <= 64)) {
    const unsigned char* at = records.memory + first * bytes;
    ((all = merge_pairwise<All, Count, Stride * bytes>(at),
      at += Records<All...>::template bytes_of<All>),
     ...);
  } else if constexpr (Stride == 1) {
    // These merges are slow, or take many registers, so the threads of a warp share them.
    constexpr int sharing = Count <= 2    ? 2
                            : Count <= 4  ? 4
                            : Count <= 8  ? 8
                            : Count <= 16 ? 16
                                          : 32;
    const unsigned own = threadIdx.x % sharing;
    records.merge_if(own < Count, first + own % Count, all...);
#pragma unroll
    for (int distance = 1; distance < sharing; distance *= 2) {
      (merge_across(all, distance), ...);
    }
  } else {
#pragma unroll 1
    for (int at = 0; at < Count; ++at) {
      records.merge_into(first + at * Stride, all...);
    }
  }
}

/// block_reduce: the first thread of a team gets its totals, and with `Everyone` the others too.
template <class T, bool Everyone, class... All>
__device__ inline void block_reduce(unsigned char* scratch, All*... all) {
  constexpr int width = T::stride < 32 ? 32 : T::stride;  // threads with one record per row
  const Records<All...> records{scratch};
#pragma unroll
  for (int row = 0; row < T::rows; ++row) {
#pragma unroll
    for (int distance = T::stride; distance < T::span && distance < 32; distance *= 2) {
      (merge_across(all[row], distance), ...);
    }
    if constexpr (T::span > width) {
      if (row > 0) {
        __syncthreads();
      }
      if (threadIdx.x % width < T::stride) {
        records.write(threadIdx.x / width * T::stride + threadIdx.x % T::stride, all[row]...);
      }
      __syncthreads();
      if (Everyone || threadIdx.x % T::span < width) {
        const unsigned first = threadIdx.x / T::span * (T::span / width);
        merge_records<T::span / width, T::stride>(
            records, first * T::stride + threadIdx.x % T::stride, all[row]...);
      }
    }
  }
}

/// cluster_reduce: each block has the totals of its part of one row, and gets those of the row.
template <int Blocks, class... All>
__device__ inline void cluster_reduce(unsigned part, unsigned char* scratch, All*... all) {
  if (threadIdx.x < Blocks) {
    Records<All...>{in_block(scratch, threadIdx.x)}.write(part, *all...);
  }
  cluster_sync();
  merge_records<Blocks, 1>(Records<All...>{scratch}, 0, *all...);
}

/// grid_send, grid_receive: a block's totals, to and from the records of `part` in global memory.
template <class T, class... All>
__device__ inline void grid_send(char* partials, unsigned part, All*... all) {
  if (T::reducer() == 0) {
#pragma unroll
    for (int row = 0; row < T::rows; ++row) {
      const unsigned record = (part * T::rows + row) * T::slots + T::slot();
      Records<All...>{(unsigned char*)partials}.write(record, all[row]...);
    }
  }
}
template <class T, class... All>
__device__ inline void grid_receive(char* partials, unsigned part, All*... all) {
#pragma unroll
  for (int row = 0; row < T::rows; ++row) {
    ((all[row] = All()), ...);
    const unsigned record = (part * T::rows + row) * T::slots + T::slot();
    Records<All...>{(unsigned char*)partials}.merge_into(record, all[row]...);
  }
}

/// grid_collect: each thread of a team merges its share of what `parts` blocks have sent.
template <class T, class... All>
__device__ inline void grid_collect(char* first, unsigned pitch, unsigned parts, All*... all) {
  constexpr unsigned batch = 8;  // of loads that are in flight together
#pragma unroll 1
  for (unsigned start = T::reducer(); start < parts; start += batch * T::reducers) {
#pragma unroll
    for (unsigned at = 0; at < batch; ++at) {
      const unsigned part = start + at * T::reducers;
      const Records<All...> records{(unsigned char*)first + at_most(part, parts - 1) * pitch};
      records.merge_if(part < parts, 0, *all...);
    }
  }
}

/// grid_reduce: whether this block came last. If so, its first reducers have the totals.
// The parts meet as a tree: the last of each few to arrive merges those, and goes on for them.
// `counters` has a word for each part, and 8 more.
template <class T, class... All>
__device__ inline bool grid_reduce(char* counters, char* partials, unsigned part, unsigned parts,
                                   unsigned char* scratch, All*... all) {
  constexpr unsigned each = T::reducers < 4 ? 16 / T::reducers : 4, few = each * T::reducers;
  for (unsigned apart = 1, level = 0; apart < parts; apart *= few, ++level) {
    const unsigned first = part - part % (apart * few);
    const unsigned members = at_most((parts - first - 1) / apart + 1, few);
    grid_send<T>(partials, part, all...);
    __threadfence();
    __syncthreads();
    unsigned* const arrived = (unsigned*)counters + first + level;
    if (!__syncthreads_or(threadIdx.x == 0 && atomicAdd(arrived, 1u) == members - 1)) {
      return false;
    }
    __threadfence();
#pragma unroll
    for (int row = 0; row < T::rows; ++row) {
      ((all[row] = All()), ...);
    }
#pragma unroll 4
    for (unsigned member = T::reducer(); member < members; member += T::reducers) {
#pragma unroll
      for (int row = 0; row < T::rows; ++row) {
        const unsigned record = ((first + member * apart) * T::rows + row) * T::slots + T::slot();
        Records<All...>{(unsigned char*)partials}.merge_into(record, all[row]...);
      }
    }
    __syncthreads();
    block_reduce<T, false>(scratch, all...);
    part = first;
  }
  return true;
}

/// grid_sync: waits for `parts` blocks, which a cooperative launch has made resident together.
__device__ inline void grid_sync(char* counter, unsigned parts) {
  __threadfence();
  __syncthreads();
  if (threadIdx.x == 0) {
    atomicAdd((unsigned*)counter, 1u);
    while (*(volatile unsigned*)counter < parts) {
      back_off();
    }
  }
  __syncthreads();
  __threadfence();
}

/// block_scan: running sums over the vectors of a team's threads, from `carry` on, which moves on.
template <class T, class Value>
__device__ inline void block_scan(unsigned char* scratch, Sum<Value>* carry, Value* values) {
  constexpr unsigned width = T::reducers < 32 ? T::reducers : 32, warps = T::reducers / width;
  const unsigned lane = threadIdx.x % 32, within = lane % width;
  Sum<Value> own;
#pragma unroll
  for (int i = 0; i < T::rows; ++i) {
    own.add(values[i]);
    values[i] = own.total;
  }
  Sum<Value> before;
  if constexpr (width > 1) {
#pragma unroll
    for (unsigned distance = 1; distance < width; distance *= 2) {
      const Sum<Value> lower = from_lane(own, (lane - distance) % 32);
      own.merge(within >= distance ? lower : Sum<Value>());
    }
    const Sum<Value> lower = from_lane(own, (lane - 1) % 32);
    before.merge(within > 0 ? lower : Sum<Value>());
    own = from_lane(own, lane - within + width - 1);
  }
  if constexpr (warps > 1) {
    const Records<Sum<Value>> records{scratch};
    __syncthreads();
    if (lane == 0) {
      records.write(threadIdx.x / 32, own);
    }
    __syncthreads();
    own = Sum<Value>();
    for (unsigned warp = 0; warp < warps; ++warp) {
      before.merge(warp == threadIdx.x / 32 % warps ? own : Sum<Value>());
      records.merge_into(threadIdx.x / T::reducers * warps + warp, own);
    }
  }
  before.merge(*carry);
#pragma unroll
  for (int i = 0; i < T::rows; ++i) {
    Sum<Value> running = before;
    running.add(values[i]);
    values[i] = running.total;
  }
  carry->merge(own);
}
