// What only a GPU can do. device/emulator_shim.cuh has a twin of each of these.

/// Input, Output: buffers that the kernel only reads, or writes whole and does not read.
template <class T>
using Input = const T* __restrict__;
template <class T>
using Output = T* __restrict__;

/// Aliased: any other buffer.
template <class T>
using Aliased = T*;

/// read_as: only an input may take the read-only path.
template <class T>
__device__ inline T read_as(const void* from) {
  return __ldg((const T*)from);
}
template <class T>
__device__ inline T read_as(void* from) {
  return *(T*)from;
}

/// read_words: one aligned load from global memory.
template <int Bytes, class Pointer>
__device__ inline void read_words(unsigned* to, Pointer from) {
  if constexpr (Bytes == 16) {
    const uint4 words = read_as<uint4>(from);
    to[0] = words.x, to[1] = words.y, to[2] = words.z, to[3] = words.w;
  } else if constexpr (Bytes == 8) {
    const uint2 words = read_as<uint2>(from);
    to[0] = words.x, to[1] = words.y;
  } else if constexpr (Bytes == 4) {
    to[0] = read_as<unsigned>(from);
  } else if constexpr (Bytes == 2) {
    to[0] = read_as<unsigned short>(from);
  } else {
    to[0] = read_as<unsigned char>(from);
  }
}

/// write_words: one aligned store to global memory.
template <int Bytes>
__device__ inline void write_words(void* to, const unsigned* from) {
  if constexpr (Bytes == 16) {
    *(uint4*)to = uint4{from[0], from[1], from[2], from[3]};
  } else if constexpr (Bytes == 8) {
    *(uint2*)to = uint2{from[0], from[1]};
  } else if constexpr (Bytes == 4) {
    *(unsigned*)to = from[0];
  } else if constexpr (Bytes == 2) {
    *(unsigned short*)to = from[0];
  } else {
    *(unsigned char*)to = from[0];
  }
}

/// add_floats: each atomically, to an address that is a multiple of their size.
template <int Count>
__device__ inline void add_floats(float* to, const float* from) {
#if __CUDA_ARCH__ >= 900
  if constexpr (Count == 4) {
    asm volatile(
        "red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(__cvta_generic_to_global(to)),
        "f"(from[0]), "f"(from[1]), "f"(from[2]), "f"(from[3])
        : "memory");
    return;
  }
#endif
#pragma unroll
  for (int i = 0; i < Count; ++i) {
    atomicAdd(to + i, from[i]);
  }
}

/// from_half_bits: exact.
__device__ inline float from_half_bits(unsigned short bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}

/// pack_halves: rounds two floats to the nearest even halves.
__device__ inline unsigned pack_halves(float low, float high) {
  unsigned word;
#if __CUDA_ARCH__ >= 800
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
#else
  asm("{ .reg .f16 l, h; cvt.rn.f16.f32 l, %1; cvt.rn.f16.f32 h, %2; mov.b32 %0, {l, h}; }"
      : "=r"(word)
      : "f"(low), "f"(high));
#endif
  return word;
}

/// pack_bfloat16s: rounds two floats to the nearest even bfloat16s.
__device__ inline unsigned pack_bfloat16s(float low, float high) {
#if __CUDA_ARCH__ >= 800
  unsigned word;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  return word;
#else
  const auto round = [](float x) {
    const unsigned bits = __float_as_uint(x);
    return x != x ? 0x7fffu : (bits + 0x7fffu + (bits >> 16 & 1)) >> 16;
  };
  return round(low) | round(high) << 16;
#endif
}

/// minimum: NaN on either side wins.
template <class T>
__device__ inline T minimum(T a, T b) {
#if __CUDA_ARCH__ >= 800
  if constexpr (sizeof(T) == 4) {
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
  } else
#endif
    return a != a ? a : b != b ? b : fmin(a, b);
}

/// maximum: NaN on either side wins.
template <class T>
__device__ inline T maximum(T a, T b) {
#if __CUDA_ARCH__ >= 800
  if constexpr (sizeof(T) == 4) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
  } else
#endif
    return a != a ? a : b != b ? b : fmax(a, b);
}

/// fast_exp: off by less than 2^-16 of the result.
__device__ inline float fast_exp(float x) {
  // The square root is never subnormal where it matters, so the instruction needs no rescaling.
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * 0.7213475f));
  return x * x;
}

/// fast_decay: exp(-x) for x >= 0, off by at most 2^-22.
__device__ inline float fast_decay(float x) {
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * -1.442695041f));
  return x;
}

/// fast_tanh: off by at most 2^-11 of the result.
__device__ inline float fast_tanh(float x) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

/// fast_div: off by at most two units in the last place, over the whole range.
__device__ inline float fast_div(float a, float b) {
  asm("div.full.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

/// fast_reciprocal: off by at most one unit in the last place; for counts.
__device__ inline float fast_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

/// truncating_div, truncating_mod: a divisor of zero gives no trap, and some value.
template <class T>
__device__ inline T truncating_div(T a, T b) {
  return a / b;
}
template <class T>
__device__ inline T truncating_mod(T a, T b) {
  return a % b;
}

/// shared_memory: a place in the block's shared memory.
__device__ inline char* shared_memory(unsigned offset) {
  extern __shared__ __align__(1024) uint4 shared_words[];  // as warpgroups need it
  return (char*)shared_words + offset;
}

/// copy_async, wait_for_copies: from global to shared memory, past the registers.
template <class T, int Count>
__device__ inline void copy_async(T* to, const T* from) {
  const unsigned address = __cvta_generic_to_shared(to);
  if constexpr (Count * sizeof(T) == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(address), "l"(from) : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(address), "l"(from),
                 "n"(Count * sizeof(T))
                 : "memory");
  }
}
// Of zeros, unless it `reads`.
template <class T, int Count>
__device__ inline void copy_async(T* to, const T* from, bool reads) {
  constexpr int bytes = Count * sizeof(T);
  const unsigned address = __cvta_generic_to_shared(to), read = reads ? bytes : 0;
  if constexpr (bytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(from),
                 "r"(read)
                 : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(address), "l"(from),
                 "n"(bytes), "r"(read)
                 : "memory");
  }
}
// Each wait ends a batch of copies, and the last `Pending` batches may go on.
template <int Pending>
__device__ inline void wait_for_copies() {
  asm volatile("cp.async.commit_group; cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

/// cluster_sync: what a block wrote before it, the others see after it.
__device__ inline void cluster_sync() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

/// in_block: the same place in the shared memory of another block of the cluster.
__device__ inline unsigned char* in_block(unsigned char* place, unsigned rank) {
  asm("mapa.u64 %0, %0, %1;" : "+l"(place) : "r"(rank));
  return place;
}

/// launch_zero: unknown until the launch, but the same wherever it is read.
__device__ inline unsigned launch_zero() { return gridDim.y - 1; }

/// opaque_zero: the compiler cannot know its value.
__device__ inline unsigned opaque_zero() {
  unsigned zero;
  asm volatile("{ .reg .u32 now; mov.u32 now, %%smid; shr.u32 %0, now, 31; }" : "=r"(zero));
  return zero;
}

/// back_off: lets other warps run while this one waits.
__device__ inline void back_off() { __nanosleep(40); }

/// check_index: out of range it is an assertion, which PyTorch reports at its next call.
__device__ inline unsigned long long check_index(long long index, unsigned long long extent,
                                                 const char* message) {
  if ((unsigned long long)index < extent) {
    return index;
  }
  __assertfail(message, "jitfuse kernel", 0, "", 1);
  return 0;
}

/// prefetch: the grid's threads take the lines in turn, and wait for none.
__device__ inline void prefetch(const void* first, unsigned bytes) {
  const unsigned long long threads = 1ull * gridDim.x * blockDim.x;
  for (auto line = 1ull * blockIdx.x * blockDim.x + threadIdx.x; line * 128 < bytes;
       line += threads) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(first) + line * 128));
  }
}

/// wait_for_previous_kernel: and lets the next one start. It is always true.
__device__ inline bool wait_for_previous_kernel() {
  // Read-only loads could be moved in front of the wait, but not in front of a test of the clock.
  unsigned long long now;
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents; mov.u64 %0, %%clock64;"
               : "=l"(now)::"memory");
  return now != ~0ull;
}
