// Partial results. Each starts as the identity, and `ordered` says whether the order of the two
// sides of a merge can change its bits.

/// Sum: integers wrap.
template <class T>
struct Sum {
  static constexpr bool ordered = false;
  T total = 0;
  __device__ void add(T x) {
    if constexpr (T(0.5) != 0) {
      total += x;
    } else {
      total = wrapping_add(total, x);
    }
  }
  __device__ void merge(Sum other) { add(other.total); }
  __device__ T result() const { return total; }
};

/// LongSum: for the few additions that bring the partial sums of a very long row together.
template <class T>
struct LongSum {
  static constexpr bool ordered = false;
  double total = 0;
  __device__ void add(T x) { total += x; }
  __device__ void merge(Sum<T> other) { total += other.total; }
  __device__ void merge(LongSum other) { total += other.total; }
  __device__ T result() const { return total; }
};

/// Product: integers wrap.
template <class T>
struct Product {
  static constexpr bool ordered = false;
  T total = 1;
  __device__ void add(T x) {
    if constexpr (T(0.5) != 0) {
      total *= x;
    } else {
      total = wrapping_mul(total, x);
    }
  }
  __device__ void merge(Product other) { add(other.total); }
  __device__ T result() const { return total; }
};

/// Greatest, Least: NaN wins.
template <class T, bool Up>
struct Extreme {
  static constexpr bool ordered = false, floating = sizeof(T) > 1 && T(0.5) != 0;
  T best;
  __device__ Extreme() {
    if constexpr (floating) {
      best = Up ? -infinity<T>() : infinity<T>();
    } else {
      const unsigned long long lowest = T(-1) < T(1) ? 1ull << (8 * sizeof(T) - 1) : 0;
      best = Up ? lowest : ~lowest;
    }
  }
  __device__ void add(T x) {
    if constexpr (floating) {
      best = Up ? maximum(best, x) : minimum(best, x);
    } else {
      best = (Up ? x > best : x < best) ? x : best;
    }
  }
  __device__ void merge(Extreme other) { add(other.best); }
  __device__ T result() const { return best; }
};
template <class T>
using Greatest = Extreme<T, true>;
template <class T>
using Least = Extreme<T, false>;

/// Welford: the sum of squared distances from the mean, which does not cancel.
template <class T>
struct Welford {
  static constexpr bool ordered = true;
  // The mean is counted from the first value, so that it keeps its digits however far from 0 it is.
  T count = 0, first = 0, mean = 0, squares = 0;
  static __device__ float inverse(float count) { return fast_reciprocal(count); }
  static __device__ double inverse(double count) { return 1 / count; }
  static __device__ float plus_product(float a, float b, float c) { return fmaf(b, c, a); }
  static __device__ double plus_product(double a, double b, double c) { return fma(b, c, a); }
  __device__ void add(T x) {
    first = count == 0 ? x : first;
    count += 1;
    const T distance = x - first - mean;
    mean = plus_product(mean, distance, inverse(count));
    squares = plus_product(squares, distance, x - first - mean);
  }
  __device__ void merge(Welford other) {
    first = count == 0 ? other.first : first;
    const T distance = other.count == 0 ? 0 : (other.first - first) + (other.mean - mean);
    const T step = count == 0 ? distance : distance * other.count * inverse(count + other.count);
    squares += plus_product(other.squares, count * step, distance);
    mean += step;
    count += other.count;
  }
  __device__ T result() const { return squares; }
};

/// ShortWelford: for unrolled values, of which those that count come first. The compiler knows how
/// many it has seen, so it needs neither a division nor a branch.
template <class T>
struct ShortWelford : Welford<T> {
  int seen = 0;
  __device__ void add(T x, bool counts = true) {
    this->first = ++seen == 1 ? x : this->first;
    this->count = counts ? seen : this->count;
    const T distance = counts ? x - this->first - this->mean : 0;
    this->mean = this->plus_product(this->mean, distance, T(1) / seen);
    this->squares = this->plus_product(this->squares, distance * (T(seen - 1) / seen), distance);
  }
};

/// SumOfExponentials: the sum of exp(x - top), which is scaled down whenever `top` rises.
template <class T>
struct SumOfExponentials {
  static constexpr bool ordered = true;
  // It starts at the lowest finite number, from which -inf has a distance.
  T top = sizeof(T) == 4 ? -0x1.fffffep127 : -0x1.fffffffffffffp1023, total = 0;
  static __device__ float decay(float distance) { return fast_decay(distance); }
  static __device__ double decay(double distance) { return exp(-distance); }
  __device__ void add(T x, T weight = 1) {
    const T scale = decay(fabs(x - top));
    const bool rises = x > top;
    total = rises ? fma(total, scale, weight) : fma(weight, scale, total);
    top = rises ? x : top;
  }
  __device__ void merge(SumOfExponentials other) { add(other.top, other.total); }
  __device__ T result() const { return total; }
};
