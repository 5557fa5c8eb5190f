// What a generated kernel finds around it when the host compiler builds it for the emulator.
// It includes nothing, which keeps a compilation to a few hundredths of a second.

#define JITFUSE_EMULATOR
#define __device__
#define __global__
#define __grid_constant__
#define __noinline__ __attribute__((noinline))
#define __launch_bounds__(...)
#define memcpy __builtin_memcpy

/// The twin of `EmulatedLaunch` in emulator.cpp.
struct EmulatedLaunch {
  long long blocks;
  long long threads;
  long long together;
  long long shared_bytes;
  const void* const* arguments;
  const long long* lengths;
  const struct MapLayout* maps;
  void (*fault)(const char* what, long long parameter, long long index);
  void (*run)(long long fibers, void (*start)(void*, long long), void* context,
              long long* progress);
  void (*yield)();
  void (*assertion)(const char* message);
};

struct Coordinate {
  unsigned x;
};
static Coordinate blockIdx, threadIdx;
static const EmulatedLaunch* running;

// Memory

/// A pointer that knows its buffer.
template <class T>
struct Checked {
  T* first;
  long long parameter;
  unsigned long long offset;

  T* span(unsigned long long count) const {
    const unsigned long long length = running->lengths[parameter];
    if (offset >= length || offset + count > length) {
      running->fault("a stray access", parameter, offset);
    }
    if ((unsigned long long)(first + offset) % (count * sizeof(T)) != 0) {
      running->fault("a misaligned access", parameter, offset);
    }
    return first + offset;
  }
  Checked operator+(unsigned long long index) const { return {first, parameter, offset + index}; }
  T& operator[](unsigned long long index) const { return *(*this + index).span(1); }
};
template <class T>
using Input = Checked<const T>;
template <class T>
using Output = Checked<T>;

template <int Bytes, class T>
void read_words(unsigned* to, Checked<T> from) {
  to[0] = 0;
  memcpy(to, from.span(Bytes / sizeof(T)), Bytes);
}
template <int Bytes, class T>
void write_words(Checked<T> to, const unsigned* from) {
  memcpy(to.span(Bytes / sizeof(T)), from, Bytes);
}

template <int Count>
void add_floats(Checked<float> to, const float* from) {
  float* const first = to.span(Count);
  for (int i = 0; i < Count; ++i) {
    first[i] += from[i];
  }
}

inline unsigned long long check_index(long long index, unsigned long long extent,
                                      const char* message) {
  if ((unsigned long long)index >= extent) {
    running->assertion(message);
  }
  return index;
}

inline unsigned launch_zero() { return 0; }
inline unsigned opaque_zero() { return 0; }

// Arithmetic

#define UNARY(name)                \
  extern "C" float name##f(float); \
  extern "C" double name(double);
#define BINARY(name)                      \
  extern "C" float name##f(float, float); \
  extern "C" double name(double, double);
// clang-format off
UNARY(fabs) UNARY(floor) UNARY(ceil) UNARY(rint) UNARY(trunc) UNARY(sqrt) UNARY(exp) UNARY(exp2)
UNARY(expm1) UNARY(log) UNARY(log2) UNARY(log10) UNARY(log1p) UNARY(sin) UNARY(cos) UNARY(tan)
UNARY(asin) UNARY(acos) UNARY(atan) UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh)
UNARY(atanh) UNARY(erf) UNARY(erfc) UNARY(lgamma) UNARY(logb) UNARY(j0) UNARY(j1) UNARY(y0) UNARY(y1)
BINARY(fmod) BINARY(pow) BINARY(atan2) BINARY(hypot) BINARY(copysign) BINARY(nextafter)
extern "C" float fmaf(float, float, float);
// clang-format on
extern "C" double fma(double, double, double);
extern "C" float ldexpf(float, int);
extern "C" double ldexp(double, int);

inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }

// CUDA has these overloads, which helpers that are templates rely on.
#define OVERLOAD(name) \
  inline float name(float x) { return name##f(x); }
// clang-format off
OVERLOAD(fabs) OVERLOAD(floor) OVERLOAD(trunc) OVERLOAD(sqrt) OVERLOAD(rsqrt) OVERLOAD(exp)
OVERLOAD(log) OVERLOAD(sin) OVERLOAD(cos) OVERLOAD(acos)
inline float fma(float a, float b, float c) { return fmaf(a, b, c); }
// clang-format on

inline double erfinv(double y) {
  const double size = fabs(y);
  if (!(size < 1)) {
    return size == 1 ? y / 0.0 : __builtin_nan("");
  }
  // Newton's method, on erfc where erf is too flat to resolve the root.
  double x = sqrt(-log1p(-size * size)) * 0.9;
  for (int step = 0; step < 40; ++step) {
    x -= (size < 0.5 ? erf(x) - size : 1 - size - erfc(x)) * 0.886226925452758 * exp(x * x);
  }
  return copysign(x, y);
}
inline float erfinvf(float y) { return erfinv(y); }

inline double erfcx(double x) {
  if (!(x > 5)) {
    return exp(x * x) * erfc(x);
  }
  double fraction = x;  // Laplace's
  for (int k = 40; k > 0; --k) {
    fraction = x + k / (2 * fraction);
  }
  return 0.5641895835477563 / fraction;
}
inline float erfcxf(float x) { return erfcx(x); }

inline double normcdfinv(double p) {
  const double tail = p < 0.5 ? p : 1 - p;
  if (!(tail > 0 && tail < 0.1)) {
    return tail < 0 ? __builtin_nan("") : 1.4142135623730951 * erfinv(2 * p - 1);
  }
  // Newton's method, on the logarithm of the tail.
  double x = sqrt(-log(tail));
  for (int step = 0; step < 10; ++step) {
    x += (log(erfcx(x) / 2) - x * x - log(tail)) * 0.886226925452758 * erfcx(x);
  }
  return copysign(1.4142135623730951 * x, p - 0.5);
}
inline float normcdfinvf(float p) { return normcdfinv(p); }

inline float fast_exp(float x) { return exp2f(x * 1.442695f); }
inline float fast_decay(float x) { return exp2f(x * -1.442695041f); }
inline float fmaxf(float a, float b) { return __builtin_fmaxf(a, b); }
inline float fast_tanh(float x) { return tanhf(x); }
inline float fast_reciprocal(float x) { return 1 / x; }
inline float fast_div(float a, float b) { return a / b; }

template <class T>
T minimum(T a, T b) {
  return a != a || a < b ? a : b;
}
template <class T>
T maximum(T a, T b) {
  return a != a || a > b ? a : b;
}

/// Where the host's division would trap.
template <class T>
bool traps(T b) {
  return b == 0 || (T(-1) < 0 && b == T(-1));
}
template <class T>
T truncating_div(T a, T b) {
  return traps(b) ? T(0 - (unsigned long long)a) : T(a / b);
}
template <class T>
T truncating_mod(T a, T b) {
  return traps(b) ? T(0) : T(a % b);
}

inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return (unsigned __int128)a * b >> 64;
}

// 16-bit floats

inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }

// Shifted by 13 bits, a half is a float that is 2^112 times too small, subnormals included.
inline float from_half_bits(unsigned short bits) {
  const unsigned shifted = (bits & 0x7fffu) << 13;
  const float size = shifted >= 0x0f800000u ? __uint_as_float(shifted | 0x7f800000u)
                                            : __uint_as_float(shifted) * 0x1p112f;
  return bits & 0x8000u ? -size : size;
}

inline unsigned drop_bits(unsigned bits, int count) {
  return (bits + (1u << (count - 1)) - 1 + (bits >> count & 1)) >> count;
}

inline unsigned to_half_bits(float x) {
  const float size = fabsf(x);
  const unsigned bits = x != x             ? 0x7fffu
                        : size >= 65520.0f ? 0x7c00u
                        : size < 0x1p-14f  ? (unsigned)rintf(size * 0x1p24f)
                                           : drop_bits(__float_as_uint(size * 0x1p-112f), 13);
  return bits | (__float_as_uint(x) >> 16 & 0x8000u);
}
inline unsigned to_bfloat16_bits(float x) {
  return x != x ? 0x7fffu : drop_bits(__float_as_uint(x), 16);
}

inline unsigned pack_halves(float low, float high) {
  return to_half_bits(low) | to_half_bits(high) << 16;
}
inline unsigned pack_bfloat16s(float low, float high) {
  return to_bfloat16_bits(low) | to_bfloat16_bits(high) << 16;
}
