// A block's large tile of a matmul, on the warpgroups of sm_90.

/// Groups: each has 64 rows of up to 128 columns. An operand is in slabs of lines of 128 bytes, as
// `group_chunk` in kernel/kernel.h says.
template <int Rows, int Columns>
struct Groups {
  static constexpr int wide = Columns < 128 ? Columns : 128, count = wide / 2;
  static constexpr unsigned across = Columns / wide, threads = 2 * Rows * across;
  static __device__ unsigned first_row() { return threadIdx.x / 128 / across * 64; }
  static __device__ unsigned first_column() { return threadIdx.x / 128 % across * wide; }
  static __device__ unsigned warps_row() { return first_row() + threadIdx.x / 32 % 4 * 16; }
  static __device__ unsigned row(unsigned at) {
    return warps_row() + at % 4 / 2 * 8 + threadIdx.x % 32 / 4;
  }
  static __device__ unsigned column(unsigned at) {
    return first_column() + at / 4 * 8 + threadIdx.x % 4 * 2 + at % 2;
  }

  // Eight lines take 1,024 bytes, and a slab 8,192. The fields count units of 16.
  static __device__ unsigned long long describe(const void* operand, unsigned first) {
    return (shared_address(operand) + first * 128) / 16 % 0x4000 | 512ull << 16 | 64ull << 32 |
           1ull << 62;
  }

  // Without the wait, ptxas writes the zeros so late that it runs the products one by one.
  static __device__ void clear(float* sums) {
#pragma unroll
    for (unsigned at = 0; at < count; ++at) {
      sums[at] = 0;
    }
    wait_for_products<0, wide>(sums);
  }

  // The totals take the place of the stages.
  template <int RowPitch, int ColumnPitch>
  static __device__ void total(float* totals, float* sums) {
    wait_for_products<0, wide>(sums);
    __syncthreads();
#pragma unroll
    for (unsigned at = 0; at < count; ++at) {
      totals[row(at) * RowPitch + column(at) * ColumnPitch] = sums[at];
    }
    __syncthreads();
  }
};

/// HalfGroups: 16-bit operands, 64 deep. With a `Lag` the cores read a stage until the next call
/// ends.
template <Cores Kind, int Rows, int Columns, int Lag, bool LeftKMajor, bool RightKMajor>
struct HalfGroups : Groups<Rows, Columns> {
  using Base = Groups<Rows, Columns>;

  template <class T>
  static __device__ void multiply(float* sums, const T* left_stage, const T* right_stage) {
    const auto left = Base::describe(left_stage, Base::first_row());
    const auto right = Base::describe(right_stage, Base::first_column());
    begin_products();
#pragma unroll
    for (unsigned k = 0; k < 4; ++k) {
      product<Kind, Base::wide, LeftKMajor, RightKMajor>(sums, left + k * (LeftKMajor ? 2 : 128),
                                                         right + k * (RightKMajor ? 2 : 128));
    }
    end_products();
    wait_for_products<Lag, Base::wide>(sums);
  }
};

/// FloatGroups: float32 operands, 32 deep. Unless `Kind` allows TF32, each is the sum of two TF32
// numbers, and three of their four products are added. The cores round their sums down, so they get
// the small products first, and only one stage's.
template <Cores Kind, int Rows, int Columns, int Lag, bool LeftKMajor, bool RightKMajor>
struct FloatGroups : Groups<Rows, Columns> {
  using Base = Groups<Rows, Columns>;
  static constexpr bool exact = Kind != Cores::tf32;

  // The high part is rounded by a sum with a multiple, which overflows from 4e34 on.
  static __device__ void split(unsigned* high, unsigned* low) {
#pragma unroll
    for (unsigned i = 0; i < 4; ++i) {
      const float x = __uint_as_float(high[i]), rounded = fmaf(x, -8192, fmaf(x, 8192, x));
      high[i] = __float_as_uint(rounded), low[i] = __float_as_uint(x - rounded);
    }
  }

  static __device__ void multiply(float* sums, const float* left_stage, const float* right_stage,
                                  float* parts) {
    const Panel<float, Rows, 32, LeftKMajor> left{left_stage};
    const Panel<float, Columns, 32, RightKMajor> right{right_stage};
#pragma unroll
    for (unsigned start = 0; start < 8 * Columns; start += Base::threads) {
      const unsigned line = (start + threadIdx.x) % Columns,
                     chunk = (start + threadIdx.x) / Columns;
      Words<16> high, low;
      if constexpr (RightKMajor) {
        high = *(const Words<16>*)right.at(line, 4 * chunk);
      } else {
#pragma unroll
        for (unsigned i = 0; i < 4; ++i) {
          high.at[i] = __float_as_uint(*right.at(line, 4 * chunk + i));
        }
      }
      split(high.at, low.at);
      Words<16>* const place = (Words<16>*)parts + 8 * line + (chunk ^ line % 8);
      *place = high;
      if constexpr (exact) {
        place[8 * Columns] = low;
      }
    }
    unsigned high[4][4], low[4][4];
#pragma unroll
    for (unsigned k = 0; k < 4; ++k) {
      left.template read_fragment<false, false>(high[k], Base::warps_row(), 8 * k);
      split(high[k], low[k]);
    }
    release_to_warpgroups();
    __syncthreads();

    const auto highs = Base::describe(parts, Base::first_column()), lows = highs + 8 * Columns;
    float own[Base::count];
    begin_products();
    product<Base::wide, false>(own, exact ? low[0] : high[0], highs);
#pragma unroll
    for (unsigned at = 1; at < (exact ? 12 : 4); ++at) {
      product<Base::wide, true>(own, exact && at < 4 ? low[at] : high[at % 4],
                                (at / 4 == 1 ? lows : highs) + at % 4 * 2);
    }
    end_products();
    wait_for_products<0, Base::wide>(own);
    mend(own, left, right);
#pragma unroll
    for (unsigned at = 0; at < Base::count; ++at) {
      sums[at] += own[at];
    }
  }

  // The parts of an infinite or huge number are NaN. A thread that meets one multiplies plainly.
  template <class Left, class Right>
  static __device__ void mend(float* own, const Left& left, const Right& right) {
    float tests[4] = {};
#pragma unroll
    for (unsigned at = 0; at < Base::count; ++at) {
      tests[at % 4] += own[at];
    }
    if ((tests[0] + tests[1] + (tests[2] + tests[3])) * 0 == 0) {
      return;
    }
#pragma unroll
    for (unsigned at = 0; at < Base::count; ++at) {
      own[at] = 0;
    }
#pragma unroll 1
    for (unsigned k = 0; k < 32; ++k) {
#pragma unroll
      for (unsigned at = 0; at < Base::count; ++at) {
        own[at] = fmaf(*left.at(Base::row(at), k), *right.at(Base::column(at) + opaque_zero(), k),
                       own[at]);
      }
    }
  }
};
