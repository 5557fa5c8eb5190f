// Floating-point types and values.

/// infinity: without a header.
template <class T>
__device__ inline T infinity() {
  return __uint_as_float(0x7f800000u);
}

/// not_a_number: a quiet one.
template <class T>
__device__ inline T not_a_number() {
  return __uint_as_float(0x7fc00000u);
}

/// divide: exact. The hardware's slow path takes a dividend of zero, which is common, so that is
/// divided as a small number instead.
template <class T>
__device__ inline T divide(T a, T b) {
  const T scale = a == 0 ? a : 1;
  return (a == 0 ? T(sizeof(T) == 4 ? 0x1p-30 : 0x1p-60) : a) / b * scale;
}

/// pack, narrow: round to 16-bit floats, two at a time or one.
template <class T>
__device__ inline unsigned pack(float low, float high);
template <class T>
__device__ inline T narrow(float x) {
  return T{(unsigned short)pack<T>(x, 0.0f)};
}

/// half: it exists only in memory.
struct half {
  unsigned short bits;
};
__device__ inline float widen(half x) { return from_half_bits(x.bits); }
template <>
__device__ inline unsigned pack<half>(float low, float high) {
  return pack_halves(low, high);
}

/// bfloat16: it exists only in memory.
struct bfloat16 {
  unsigned short bits;
};
__device__ inline float widen(bfloat16 x) { return __uint_as_float((unsigned)x.bits << 16); }
template <>
__device__ inline unsigned pack<bfloat16>(float low, float high) {
  return pack_bfloat16s(low, high);
}

/// complex64, complex128, make_complex: kernels only move them, and compute on their parts.
template <class T>
struct alignas(2 * sizeof(T)) Complex {
  T real, imag;
};
using complex64 = Complex<float>;
using complex128 = Complex<double>;
template <class T>
__device__ inline Complex<T> make_complex(T real, T imag) {
  return {real, imag};
}
