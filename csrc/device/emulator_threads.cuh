// The emulator's grid: barriers, shuffles, shared memory and clusters, over fibers.
// It follows emulator_shim.cuh.

struct Barrier {
  unsigned arrived, generation;
};

struct Warp {
  Barrier barrier;
  unsigned words[2][32];
  const void* shown[32];
};

struct Copy {
  void* to;
  const void* from;
  int bytes;
  int waits;  ///< that have passed it by
  Copy* next;
};

struct Issued;

/// A block among those that run together.
struct alignas(16) ResidentBlock {
  Barrier barrier;
  Barrier cluster;  ///< used in a cluster's first block
  unsigned votes[2];
  Warp warps[32];
  Copy* copies[1024];
  Issued* products[1024];
  char* shared;
};

static ResidentBlock* resident;
static long long progress;

inline ResidentBlock& own_block() { return resident[blockIdx.x % running->together]; }

inline void back_off() {
  const Coordinate block = blockIdx, thread = threadIdx;
  running->yield();
  blockIdx = block, threadIdx = thread;
}

inline void arrive_and_wait(Barrier& barrier, unsigned count) {
  const unsigned generation = barrier.generation;
  ++progress;
  if (++barrier.arrived == count) {
    barrier = {0, generation + 1};
  }
  while (barrier.generation == generation) {
    back_off();
  }
}

inline void __syncthreads() { arrive_and_wait(own_block().barrier, running->threads); }
inline void __syncwarp() { arrive_and_wait(own_block().warps[threadIdx.x / 32].barrier, 32); }
inline void cluster_sync() {
  arrive_and_wait(resident[0].cluster, running->threads * running->together);
}
inline void __threadfence() {}

inline bool __syncthreads_or(bool vote) {
  ResidentBlock& block = own_block();
  const unsigned round = block.barrier.generation + 1;
  block.votes[round % 2] = vote ? round : block.votes[round % 2];
  __syncthreads();
  return block.votes[round % 2] == round;
}

inline unsigned __shfl_sync(unsigned, unsigned word, unsigned lane) {
  Warp& warp = own_block().warps[threadIdx.x / 32];
  unsigned* words = warp.words[warp.barrier.generation % 2];
  words[threadIdx.x % 32] = word;
  __syncwarp();
  return words[lane];
}

template <class T>
T atomicAdd(T* place, T amount) {
  ++progress;
  const T old = *place;
  *place += amount;
  return old;
}

template <class T>
T atomicCAS(T* place, T expected, T wanted) {
  const T old = *place;
  *place = old == expected ? wanted : old;
  return old;
}

inline char* shared_memory(unsigned offset) { return own_block().shared + offset; }

inline unsigned char* in_block(unsigned char* place, unsigned rank) {
  return place + (resident[rank].shared - own_block().shared);
}

/// The copy happens only at the wait, so that a missing wait shows.
template <class T, int Count, class Pointer>
void copy_async(T* to, Pointer from, bool reads = true) {
  static const char zeros[16] = {};
  Copy*& copies = own_block().copies[threadIdx.x];
  Copy* copy = (Copy*)__builtin_malloc(sizeof(Copy));
  *copy = {to, reads ? (const void*)from.span(Count) : zeros, Count * sizeof(T), 0, copies};
  copies = copy;
}
template <int Pending>
void wait_for_copies() {
  for (Copy** link = &own_block().copies[threadIdx.x]; Copy* copy = *link;) {
    if (copy->waits++ < Pending) {
      link = &copy->next;
      continue;
    }
    memcpy(copy->to, copy->from, copy->bytes);
    *link = copy->next;
    __builtin_free(copy);
  }
}

template <class Pointer>
void prefetch(Pointer, unsigned) {}
inline bool wait_for_previous_kernel() { return true; }

template <class T>
struct Aliased : Checked<T> {};

template <class T>
struct Argument {
  static T read(int at) { return *(T*)running->arguments[at]; }
};
template <class T>
struct Argument<Checked<const T>> {
  static Input<T> read(int at) { return {*(const T**)running->arguments[at], at, 0}; }
};
template <class T>
struct Argument<Aliased<T>> {
  static Aliased<T> read(int at) { return {{*(T**)running->arguments[at], at, 0}}; }
};
template <class T>
struct Argument<Checked<T>> {
  /// Poisons the output, so that an element that no thread writes is NaN, or far from plausible.
  static Output<T> read(int at) {
    T* first = *(T**)running->arguments[at];
    __builtin_memset((void*)first, sizeof(T) == 1 ? 0xa5 : 0xff, running->lengths[at] * sizeof(T));
    return {first, at, 0};
  }
};

/// Runs `thread` for the blocks from `first` on that run together. Shared memory starts poisoned,
/// and so does a margin behind it, which must stay so.
template <class Thread>
void run_together(long long first, Thread thread) {
  const long long bytes = running->shared_bytes, pitch = (bytes + 256) / 16 * 16;
  __builtin_memset(resident, 0, running->together * sizeof(ResidentBlock));
  char* shared = (char*)(resident + running->together);
  __builtin_memset(shared, 0xff, running->together * pitch);
  for (long long block = 0; block < running->together; ++block) {
    resident[block].shared = shared + block * pitch;
  }
  auto start = [&](long long fiber) {
    blockIdx.x = first + fiber / running->threads;
    threadIdx.x = fiber % running->threads;
    thread();
  };
  running->run(
      running->together * running->threads,
      [](void* start_, long long fiber) { (*(decltype(start)*)start_)(fiber); }, &start, &progress);
  for (long long at = 0; at < running->together * (pitch - bytes); ++at) {
    if (resident[at / (pitch - bytes)].shared[bytes + at % (pitch - bytes)] != (char)0xff) {
      running->fault("a write past the end of shared memory", -1, at);
    }
  }
}

template <class... Parameters>
struct Grid {
  Grid(void (*kernel)(Parameters...), Parameters... arguments) {
    for (long long first = 0; first < running->blocks; first += running->together ?: 1) {
      if (running->together > 0) {
        run_together(first, [&] { kernel(arguments...); });
        continue;
      }
      blockIdx.x = first;
      for (threadIdx.x = 0; threadIdx.x < running->threads; ++threadIdx.x) {
        kernel(arguments...);
      }
    }
  }
};

template <class... Parameters>
void emulate(void (*kernel)(Parameters...), const EmulatedLaunch* launch) {
  running = launch;
  __builtin_free(resident);  // the previous launch's, which a fault may have ended
  resident = (ResidentBlock*)__builtin_malloc(launch->together *
                                              (sizeof(ResidentBlock) + launch->shared_bytes + 256));
  int at = 0;
  Grid<Parameters...>{kernel, Argument<Parameters>::read(at++)...};  // braces go left to right
}
