// Special functions that need a loop. At poles and infinities they answer as ATen does. The long
// ones are not inlined: a copy for each element of an unrolled kernel takes seconds to compile.

/// bernoulli_sum: the sum of B(2k) z^k for k from 1 to 7, each divided by 2k or not.
template <bool Divided, class T>
__device__ inline T bernoulli_sum(T z) {
  const double numbers[] = {1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                            5.0 / 66, -691.0 / 2730, 7.0 / 6};
  T sum = 0;
#pragma unroll
  for (int k = 7; k > 0; --k) {
    sum = (sum + T(numbers[k - 1] / (Divided ? 2 * k : 1))) * z;
  }
  return sum;
}

/// digamma: reflected to positive numbers, then stepped up to where the asymptotic series holds.
template <class T>
__device__ __noinline__ T digamma(T x) {
  if (x == 0) {
    return -1 / x;
  }
  T sum = 0;
  if (x < 0) {
    // In double, since between two poles this cancels against the rest.
    const double angle = 3.14159265358979323846 * (x - rint((double)x));
    sum = angle == 0 ? not_a_number<T>() : T(-3.14159265358979323846 / tan(angle));
    x = 1 - x;
  }
  for (; x < 10; x += 1) {
    sum -= 1 / x;
  }
  const T inverse = 1 / x;
  return sum + (log(x) - inverse / 2 - bernoulli_sum<true>(inverse * inverse));
}

/// trigamma: in the same way. ATen's sine of a rounded angle keeps the negative poles finite.
template <class T>
__device__ __noinline__ T trigamma(T x) {
  const T pi = 3.14159265358979323846;
  const bool reflected = x < T(0.5);
  T sum = 0;
  T y = reflected ? 1 - x : x;
  for (; y < 10; y += 1) {
    sum += 1 / (y * y);
  }
  const T inverse = 1 / y;
  sum += inverse * (1 + inverse / 2 + bernoulli_sum<false>(inverse * inverse));
  if (!reflected) {
    return sum;
  }
  const T sine = sin(pi * x);
  return pi * pi / (sine * sine) - sum;
}

/// hurwitz_zeta: the sum of (q + k)^-s, whose tail is taken by the Euler-Maclaurin formula.
template <class T>
__device__ __noinline__ T hurwitz_zeta(T s, T q) {
  if (s <= 1) {
    return s == 1 ? infinity<T>() : not_a_number<T>();
  }
  if (q <= 0 && (q == floor(q) || s != floor(s))) {
    return q == floor(q) ? infinity<T>() : not_a_number<T>();
  }
  // In double, since the terms around a negative `q` cancel.
  double sum = pow((double)q, (double)-s);
  double a = q;
  double term;
  for (int k = 1;; ++k) {
    a += 1;
    term = pow(a, (double)-s);
    sum += term;
    if (fabs(term) < 1e-17 * sum) {
      return sum;
    }
    if (k >= 9 && !(a <= 9)) {
      break;
    }
  }
  const double numbers[] = {1.0 / 6,       -1.0 / 30, 1.0 / 42,      -1.0 / 30,    5.0 / 66,
                            -691.0 / 2730, 7.0 / 6,   -3617.0 / 510, 43867.0 / 798};
  sum += term * (a / (s - 1.0) - 0.5);
  term *= s / (2 * a);
#pragma unroll
  for (int k = 1; k <= 9; ++k) {
    sum += numbers[k - 1] * term;
    term = term * (s + (2 * k - 1.0)) * (s + 2.0 * k) / (a * a * ((2 * k + 1) * (2 * k + 2)));
  }
  return sum;
}

/// gamma_tail: the regularized incomplete gamma function of positive, finite numbers, from `x` to
/// the nearer end: the lower one if `x < a + 1`.
__device__ __noinline__ double gamma_tail(double a, double x) {
  const bool lower = x < a + 1;
  const double mu = (x - a) / a;
  const double deficit = fabs(mu) < 0.5 ? mu - log1p(mu) : mu - log(x / a);
  if (a > 1e4) {
    // The loops below would take about sqrt(a) steps. This is Temme's uniform expansion.
    const double eta = copysign(sqrt(2 * deficit), mu);
    const double first =
        fabs(eta) < 0.01 ? -1.0 / 3 + eta * (1.0 / 12 - eta * (2.0 / 135)) : 1 / mu - 1 / eta;
    const double rest = exp(-a * deficit) * (first - 1 / (540 * a)) / sqrt(6.283185307179586 * a);
    return erfc((lower ? -eta : eta) * sqrt(a / 2)) / 2 + (lower ? -rest : rest);
  }
  const double scale = exp(a * log(x) - x - lgamma(a));
  if (lower) {
    double sum = 0;
    for (double term = 1 / a, next = a + 1; term > 1e-17 * sum; term *= x / next, next += 1) {
      sum += term;
    }
    return scale * sum;
  }
  // Legendre's continued fraction, summed as the differences between its convergents.
  double b = x + 1 - a;
  double ratio = 1 / b;
  double step = ratio;
  double sum = step;
  for (double k = 1; fabs(step) > 1e-17 * sum; k += 1) {
    b += 2;
    const double pull = k * (a - k) * ratio;
    ratio = 1 / (b + pull);
    step *= -pull * ratio;
    sum += step;
  }
  return scale * sum;
}

/// incomplete_gamma: regularized, from 0 to `x` or from there upward.
template <bool Upper, class T>
__device__ inline T incomplete_gamma(T a, T x) {
  const T end = infinity<T>();
  if (a < 0 || x < 0 || (a == 0 && !(x > 0)) || (a == end && x == end)) {
    return not_a_number<T>();
  }
  if (a == 0 || x == 0 || a == end || x == end) {
    return (a == 0 || x == end) != Upper;
  }
  const double tail = gamma_tail(a, x);
  return (x < a + 1.0) == Upper ? 1 - tail : tail;
}

/// bessel_i_series: the power series of the modified Bessel function of order 0 or 1.
template <int Order, int Terms, class T>
__device__ inline T bessel_i_series(T x) {
  const T z = x * x / 4;
  T sum = 1;
#pragma unroll
  for (int k = Terms; k > 0; --k) {
    sum = fma(sum, z * T(1.0 / (k * (k + Order))), T(1));
  }
  return Order == 0 ? sum : sum * x / 2;
}

/// bessel_i: of order 0 or 1, and if `Scaled`, times exp(-|x|). The asymptotic series takes over
/// where its smallest term, about exp(-2 |x|), is below the precision.
template <int Order, bool Scaled, class T>
__device__ inline T bessel_i(T x) {
  constexpr bool single = sizeof(T) == 4;
  const T size = fabs(x);
  if (size < (single ? 8 : 18)) {
    return bessel_i_series<Order, single ? 15 : 34>(x) * (Scaled ? exp(-size) : 1);
  }
  const T inverse = 1 / size;
  T sum = 1;
#pragma unroll
  for (int k = single ? 12 : 30; k > 0; --k) {
    sum = fma(sum, inverse * T(((2 * k - 1) * (2 * k - 1) - 4 * Order) / (8.0 * k)), T(1));
  }
  const T value = sum * T(0.39894228040143268) * (Scaled ? 1 : exp(size)) / sqrt(size);
  return Order == 1 && x < 0 ? -value : value;
}

/// bessel_k: of order 0 or 1, and if `Scaled`, times exp(x).
template <int Order, bool Scaled, class T>
__device__ __noinline__ T bessel_k(T x) {
  constexpr bool single = sizeof(T) == 4;
  if (x <= 0) {
    return x == 0 ? infinity<T>() : not_a_number<T>();
  }
  T sum = 0;
  if (x < T(1.5)) {
    const T logarithm = log(x) - T(0.11593151565841245);  // log(x / 2) plus Euler's constant
    T term = Order == 0 ? 1 : x / 2;
    double harmonic = 0;
#pragma unroll
    for (int k = 1; k <= (single ? 7 : 12); ++k) {
      sum += term * (logarithm - T(harmonic + Order * 0.5 / k));
      term *= x * x * T(0.25 / (k * (k + Order)));
      harmonic += 1.0 / k;
    }
    return (Order == 0 ? -sum : 1 / x + sum) * (Scaled ? exp(x) : 1);
  }
  // exp(x) K(x) is the integral over all s of exp(-s^2) (1 + s^2 / x)^Order / sqrt(2 x + s^2), on
  // which the trapezoid rule converges geometrically.
  constexpr double step = single ? 0.5 : 0.25;
  const T inverse = 1 / x;
#pragma unroll
  for (int k = single ? 9 : 25; k >= 0; --k) {
    const T square = k * step * k * step;
    const T weight = T(k == 0 ? step : 2 * step) * exp(-square);
    sum += weight * (Order == 0 ? 1 : fma(square, inverse, T(1))) * rsqrt(2 * x + square);
  }
  return Scaled ? sum : sum * exp(-x);
}

/// bessel_j: of order 0 or 1.
template <int Order>
__device__ __noinline__ float bessel_j(float x) {
  return (Order == 0 ? j0f(x) : j1f(x)) + (x - x);  // NaN at the infinities
}

/// bessel_y: of order 0 or 1.
template <int Order>
__device__ __noinline__ float bessel_y(float x) {
  return (Order == 0 ? y0f(x) : y1f(x)) + (x - x);
}

/// recurrence: element `n`, truncated, of the sequence that begins with 1 and `first`, and goes on
/// with `next(k, element k, element k - 1)`. It is 0 before its beginning.
template <class T, class Next>
__device__ inline T recurrence(T n, T first, Next next) {
  if (!(n >= 1)) {
    return n > -1;
  }
  T before = 1;
  T last = first;
  for (long long k = 1; k < (long long)n && last == last; ++k) {
    const T following = next(T(k), last, before);
    before = last;
    last = following;
  }
  return last;
}

/// chebyshev: the polynomial of degree `n`, of the kind whose polynomial of degree 1 is `first`.
template <class T>
__device__ __noinline__ T chebyshev(T x, T n, T first) {
  const T size = fabs(x);
  if (!(n > 8 && size <= 1)) {
    return recurrence(n, first, [=](T, T last, T before) { return 2 * x * last - before; });
  }
  // Every kind is T(n) + (first - x) U(n - 1). Both are taken at |x|, where the angle is small.
  const T degree = trunc(n);
  const T angle = acos(size);
  const T second_kind = size == 1 ? degree : sin(degree * angle) / sin(angle);
  const T value = cos(degree * angle) + (x < 0 ? x - first : first - x) * second_kind;
  return x < 0 && fmod(degree, T(2)) == 1 ? -value : value;
}

/// multiply_add: rounded once.
__device__ inline float multiply_add(float a, float b, float c) { return fmaf(a, b, c); }
__device__ inline double multiply_add(double a, double b, double c) { return fma(a, b, c); }

/// hermite: the probabilists' polynomial if `scale` is 1, and the physicists' if it is 2.
template <class T>
__device__ __noinline__ T hermite(T x, T n, T scale) {
  if (n >= (sizeof(T) == 4 ? 129 : 513)) {
    return not_a_number<T>();
  }
  return recurrence(n, scale * x, [=](T k, T last, T before) {
    return multiply_add(scale * x, last, -(scale * k * before));
  });
}

/// laguerre: the polynomial of degree `n`.
template <class T>
__device__ __noinline__ T laguerre(T x, T n) {
  if (x == 0) {
    return n > -1;
  }
  return recurrence(n, 1 - x, [=](T k, T last, T before) {
    return ((2 * k + (1 - x)) * last - k * before) / (k + 1);
  });
}

/// legendre: the polynomial of degree `n`.
template <class T>
__device__ __noinline__ T legendre(T x, T n) {
  if (fabs(x) == 1 && n >= 1) {
    return fmod(trunc(n), T(2)) == 1 ? x : 1;
  }
  return recurrence(
      n, x, [=](T k, T last, T before) { return ((2 * k + 1) * x * last - k * before) / (k + 1); });
}
