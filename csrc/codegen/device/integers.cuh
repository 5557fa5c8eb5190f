// Integer arithmetic. C++ leaves signed overflow undefined, so it is done without a sign.

/// shielded: for sm_90, ptxas 13.0 drops the sign of an operand when it makes one instruction of
/// min(min(-a, -b), c). So no 32-bit result may look like a plain negation to it.
template <class T>
__device__ inline T shielded(unsigned long long result) {
  return sizeof(T) == 4 ? result + launch_zero() : result;
}

/// wrapping_add: modulo the type's range.
template <class T>
__device__ inline T wrapping_add(T a, T b) {
  return shielded<T>((unsigned long long)a + (unsigned long long)b);
}

/// wrapping_sub: modulo the type's range.
template <class T>
__device__ inline T wrapping_sub(T a, T b) {
  return shielded<T>((unsigned long long)a - (unsigned long long)b);
}

/// wrapping_mul: modulo the type's range.
template <class T>
__device__ inline T wrapping_mul(T a, T b) {
  return shielded<T>((unsigned long long)a * (unsigned long long)b);
}

/// wrapping_neg, wrapping_abs: the lowest value stays.
template <class T>
__device__ inline T wrapping_neg(T a) {
  return shielded<T>(0 - (unsigned long long)a);
}
template <class T>
__device__ inline T wrapping_abs(T a) {
  return a > 0 ? a : wrapping_neg(a);
}

/// invert: every bit, or a bool.
template <class T>
__device__ inline T invert(T a) {
  return ~a;
}
__device__ inline bool invert(bool a) { return !a; }

/// shift_left: a negative or too long distance shifts everything out.
template <class T>
__device__ inline T shift_left(T a, T distance) {
  return (unsigned long long)distance < 8 * sizeof(T) ? T((unsigned long long)a << distance) : T(0);
}

/// shift_right: a negative or too long distance leaves only the sign.
template <class T>
__device__ inline T shift_right(T a, T distance) {
  constexpr int bits = 8 * sizeof(T);
  return (unsigned long long)distance < bits ? a >> distance : a >> (bits - 1) >> 1;
}

/// integer_pow: a negative exponent gives 0, except for a base of 1 or -1.
template <class T>
__device__ inline T integer_pow(T base, T exponent) {
  if (!(exponent > 0)) {
    const bool unit = wrapping_abs(base) == 1;
    return exponent == 0 || (unit && exponent % 2 == 0) ? T(1) : unit ? base : T(0);
  }
  T result = 1;
  for (; exponent != 0; exponent /= 2, base = wrapping_mul(base, base)) {
    result = exponent % 2 != 0 ? wrapping_mul(result, base) : result;
  }
  return result;
}

/// integer_gcd: of the magnitudes.
template <class T>
__device__ inline T integer_gcd(T a, T b) {
  a = wrapping_abs(a), b = wrapping_abs(b);
  while (a != 0) {
    const T rest = truncating_mod(b, a);
    b = a, a = rest;
  }
  return b;
}

/// at_most: the smaller of two indices, which may be literals.
template <class A, class B>
__device__ inline auto at_most(A a, B b) {
  using Index = decltype(a + b);
  return (Index)a < (Index)b ? (Index)a : (Index)b;
}

/// Divisor: divides an index, whose top bit is clear, with one multiplication.
template <class T>
struct Divisor {
  T value, multiplier, shift;
  friend __device__ T operator/(T index, Divisor by) {
    if constexpr (sizeof(T) == 4) {
      return (__umulhi(index, by.multiplier) + index) >> by.shift;
    } else {
      return (__umul64hi(index, by.multiplier) + index) >> by.shift;
    }
  }
  friend __device__ T operator%(T index, Divisor by) { return index - index / by * by.value; }
};
