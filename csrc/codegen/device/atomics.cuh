// Updates of one element that other threads may update too. They take numbers of 32 and 64 bits.

/// Word: an unsigned integer of so many bytes.
template <int Bytes>
struct Word {
  using type = unsigned;
};
template <>
struct Word<8> {
  using type = unsigned long long;
};

/// atomic_update: tries until no other thread has come in between.
template <class T, class Update>
__device__ inline void atomic_update(T& place, Update update) {
  using Bits = typename Word<sizeof(T)>::type;
  for (Bits seen = *(volatile Bits*)&place;;) {
    T value;
    memcpy(&value, &seen, sizeof(T));
    value = update(value);
    Bits wanted;
    memcpy(&wanted, &value, sizeof(T));
    const Bits expected = seen;
    if (wanted == seen || (seen = atomicCAS((Bits*)&place, expected, wanted)) == expected) {
      return;
    }
  }
}

/// atomic_add: integers wrap.
template <class T>
__device__ inline void atomic_add(T& place, T value) {
  if constexpr (T(0.5) != 0) {
    atomicAdd(&place, value);
  } else {
    using Bits = typename Word<sizeof(T)>::type;
    atomicAdd((Bits*)&place, (Bits)value);
  }
}

/// atomic_mul: integers wrap.
template <class T>
__device__ inline void atomic_mul(T& place, T value) {
  atomic_update(place, [=](T old) { return T(0.5) != 0 ? old * value : wrapping_mul(old, value); });
}

/// atomic_max: NaN on either side wins.
template <class T>
__device__ inline void atomic_max(T& place, T value) {
  atomic_update(place, [=](T old) { return value > old || value != value ? value : old; });
}

/// atomic_min: NaN on either side wins.
template <class T>
__device__ inline void atomic_min(T& place, T value) {
  atomic_update(place, [=](T old) { return value < old || value != value ? value : old; });
}
