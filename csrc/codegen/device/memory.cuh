// Wide accesses. Registers hold 16-bit floats as float, and everything else as it is.

/// from_words: Count elements out of the words that hold them.
template <class T, int Count, class Register>
__device__ inline void from_words(Register* to, const unsigned* words) {
#pragma unroll
  for (int i = 0; i < Count; ++i) {
    const unsigned* word = words + i * sizeof(T) / 4;
    if constexpr (sizeof(T) >= 4) {
      memcpy(to + i, word, sizeof(T));
    } else if constexpr (sizeof(T) != sizeof(Register)) {
      to[i] = widen(T{(unsigned short)(*word >> i % 2 * 16)});
    } else {
      to[i] = (T)(*word >> i * sizeof(T) % 4 * 8 & (1u << 8 * sizeof(T)) - 1);
    }
  }
}

/// to_words: Count elements into words that are zero.
template <class T, int Count, class Register>
__device__ inline void to_words(unsigned* words, const Register* from) {
#pragma unroll
  for (int i = 0; i < Count; ++i) {
    unsigned* word = words + i * sizeof(T) / 4;
    if constexpr (sizeof(T) >= 4) {
      memcpy(word, from + i, sizeof(T));
    } else if constexpr (sizeof(T) != sizeof(Register)) {
      *word = i % 2 != 0 ? *word : pack<T>(from[i], from[Count > 1 ? i + 1 : i]);
    } else {
      *word |= (from[i] & (1u << 8 * sizeof(T)) - 1) << i * sizeof(T) % 4 * 8;
    }
  }
}

/// Words: what one access to shared memory moves.
template <int Bytes>
struct alignas(Bytes) Words {
  unsigned at[Bytes / 4];
};

/// load: Count elements from an address that is a multiple of their size.
template <class T, int Count, class Register, class Pointer>
__device__ inline void load(Register* to, Pointer from) {
  unsigned words[4];
  read_words<Count * sizeof(T)>(words, from);
  from_words<T, Count>(to, words);
}

/// load_shared: the same from shared memory.
template <class T, int Count, class Register>
__device__ inline void load_shared(Register* to, const T* from) {
  const auto words = *(const Words<Count * sizeof(T)>*)from;
  from_words<T, Count>(to, words.at);
}

/// store: Count elements to an address that is a multiple of their size.
template <class T, int Count, class Register, class Pointer>
__device__ inline void store(Pointer to, const Register* from) {
  unsigned words[4] = {};
  to_words<T, Count>(words, from);
  write_words<Count * sizeof(T)>(to, words);
}

/// load_across_warp: each thread's elements follow its neighbour's, and no load leaves a gap.
template <class T, int Count, class Register, class Pointer>
__device__ inline void load_across_warp(Register* to, Pointer from, unsigned* staging) {
  constexpr int each = 16 / sizeof(T), accesses = Count / each, pitch = accesses | 1;
  const int lane = threadIdx.x % 32;
  Words<16>* const warps = (Words<16>*)staging + (threadIdx.x - lane) * pitch;
#pragma unroll
  for (int i = 0; i < accesses; ++i) {
    const unsigned access = i * 32 + lane;
    Words<16> words;
    read_words<16>(words.at, from + ((int)access * each - lane * Count));
    warps[access / accesses * pitch + access % accesses] = words;
  }
  __syncwarp();
#pragma unroll
  for (int i = 0; i < accesses; ++i) {
    const Words<16> words = warps[lane * pitch + i];
    from_words<T, each>(to + i * each, words.at);
  }
  __syncwarp();
}

/// store_across_warp: each thread's elements follow its neighbour's, and no store leaves a gap.
template <class T, int Count, class Register, class Pointer>
__device__ inline void store_across_warp(Pointer to, const Register* from, unsigned* staging) {
  constexpr int each = 16 / sizeof(T), accesses = Count / each, pitch = accesses | 1;
  const int lane = threadIdx.x % 32;
  Words<16>* const warps = (Words<16>*)staging + (threadIdx.x - lane) * pitch;
#pragma unroll
  for (int i = 0; i < accesses; ++i) {
    Words<16> words = {};
    to_words<T, each>(words.at, from + i * each);
    warps[lane * pitch + i] = words;
  }
  __syncwarp();
#pragma unroll
  for (int i = 0; i < accesses; ++i) {
    const unsigned access = i * 32 + lane;
    const Words<16> words = warps[access / accesses * pitch + access % accesses];
    write_words<16>(to + ((int)access * each - lane * Count), words.at);
  }
  __syncwarp();
}
