// Wide accesses. Registers hold 16-bit floats as float, and everything else as it is.

/// load: Count elements from an address that is a multiple of their size.
template <class T, int Count, class Register>
__device__ inline void load(Register* to, Input<T> from) {
  unsigned words[4];
  read_words<Count * sizeof(T)>(words, from);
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

/// store: Count elements to an address that is a multiple of their size.
template <class T, int Count, class Register>
__device__ inline void store(Output<T> to, const Register* from) {
  unsigned words[4] = {};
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
  write_words<Count * sizeof(T)>(to, words);
}
