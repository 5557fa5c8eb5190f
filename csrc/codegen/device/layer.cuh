// A warp's share of one matmul in a chain.

/// Layer: 16 rows times a stage of `Columns` by `K`, of which `Wide` by `Deep` are used. A thread
/// has
// the same elements of `left` as of the `sums`: of each 8 columns, two in each of two rows.
template <Cores Kind, int Columns, int K, int Wide, int Deep, bool RightKMajor>
struct Layer {
  template <class T>
  static __device__ void multiply(float* sums, const float* left, const T* stage) {
    const Panel<T, Columns, K, RightKMajor> right{stage};
#pragma unroll
    for (unsigned at = 0; at < Wide / 2; ++at) {
      sums[at] = 0;
    }
#pragma unroll
    for (unsigned k = 0; k < Deep; k += 16) {
      unsigned a[4];
#pragma unroll
      for (unsigned i = 0; i < 4; ++i) {
        a[i] = pack<T>(left[k / 2 + 2 * i], left[k / 2 + 2 * i + 1]);
      }
      right.template multiply<Kind, Wide>(sums, a, k);
    }
  }

  // Unless `Kind` allows TF32, a float32 is the sum of two TF32 numbers, as in `FloatGroups`. Here
  // the high part is cut off, so it is finite if the number is.
  static __device__ void split(float x, unsigned& high, unsigned& low) {
    x += 0.0f;  // a signalling NaN could lose all its bits
    high = Kind == Cores::tf32 ? to_tf32(__float_as_uint(x)) : __float_as_uint(x) & ~0x1fffu;
    low = (__float_as_uint(x - __uint_as_float(high)) + 0x1000) & ~0x1fffu;
  }

  // The cores take K in another order than threads have it, which is the same for both operands.
  static __device__ void multiply(float* sums, const float* left, const float* stage) {
    const Panel<float, Columns, K, RightKMajor> right{stage};
    const unsigned lane = threadIdx.x % 32;
    float small[Wide / 2] = {};
#pragma unroll
    for (unsigned at = 0; at < Wide / 2; ++at) {
      sums[at] = 0;
    }
#pragma unroll
    for (unsigned k = 0; k < Deep; k += 8) {
      unsigned a[2][4], b[2][2];
#pragma unroll
      for (unsigned i = 0; i < 4; ++i) {
        split(left[k / 2 + i % 2 * 2 + i / 2], a[0][i], a[1][i]);
      }
#pragma unroll
      for (unsigned column = 0; column < Wide; column += 8) {
        const float* const first = right.at(column + lane / 4, k + lane % 4 * 2);
        split(*first, b[0][0], b[1][0]);
        split(RightKMajor ? first[1] : *right.at(column + lane / 4, k + lane % 4 * 2 + 1), b[0][1],
              b[1][1]);
        mma<Cores::tf32>(sums + column / 2, a[0], b[0][0], b[0][1]);
        if constexpr (Kind != Cores::tf32) {
          mma<Cores::tf32>(small + column / 2, a[1], b[0][0], b[0][1]);
          mma<Cores::tf32>(small + column / 2, a[0], b[1][0], b[1][1]);
        }
      }
    }
#pragma unroll
    for (unsigned at = 0; at < Wide / 2; ++at) {
      sums[at] += fabsf(sums[at]) < infinity<float>() ? small[at] : 0;
    }
  }
};
