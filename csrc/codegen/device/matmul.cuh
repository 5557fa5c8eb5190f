// A block's tile of a matmul. schedule/matmul.h says how its threads share it.

/// Panel: one stage of an operand in shared memory: `Length` rows or columns of length `K`.
// Its 16-byte chunks are rotated, so that those of 8 neighbouring lines lie in different banks.
template <class T, int Length, int K, bool KMajor>
struct Panel {
  static constexpr unsigned each = 16 / sizeof(T), per_line = (KMajor ? K : Length) / each;
  const T* first;

  __device__ const T* at(unsigned outer, unsigned k) const {
    const unsigned within = KMajor ? k : outer;
    const unsigned chunk = (KMajor ? outer : k) * per_line + within / each;
    const unsigned rotation = chunk / (per_line < 8 ? 8 : per_line);
    return first + (chunk / 8 * 8 + (chunk + rotation) % 8) * each + within % each;
  }

  // On plain cores a thread has four rows or columns, which it can read without bank conflicts.
  static __device__ unsigned own(unsigned group, unsigned i) {
    return KMajor ? group + i * (Length / 4) : 4 * group + i;
  }
  __device__ void read_own(T (&to)[4][each], unsigned group, unsigned k) const {
#pragma unroll
    for (unsigned access = 0; access < 4; ++access) {
      const unsigned i = KMajor ? access : access / each * each, next = KMajor ? 0 : access % each;
      T chunk[each];
      load_shared<T, each>(chunk, at(own(group, i), k + next));
#pragma unroll
      for (unsigned e = 0; e < each; ++e) {
        (KMajor ? to[i][e] : to[(i + e) % 4][next]) = chunk[e];
      }
    }
  }

  // On tensor cores a warp reads 16 rows or columns of two chunks, as `mma` takes them: of the
  // right operand, both chunks of 8 columns are in neighbouring registers.
  template <bool Right, bool Rounds = true>
  __device__ void read_fragment(unsigned* to, unsigned outer, unsigned k) const {
    const unsigned lane = threadIdx.x % 32;
    const unsigned half = (Right ? lane / 16 : lane / 8 % 2) * 8,
                   chunk = Right ? lane / 8 % 2 : lane / 16;
    if constexpr (sizeof(T) == 8) {
#pragma unroll
      for (unsigned i = 0; i < 2; ++i) {
        const T element = *at(outer + i * 8 + lane / 4, k + lane % 4);
        memcpy(to + 2 * i, &element, 8);
      }
    } else if constexpr (KMajor) {
      load_matrices<false>(to, at(outer + half + lane % 8, k + chunk * each));
    } else if constexpr (sizeof(T) == 2) {
      load_matrices<true>(to, at(outer + half, k + chunk * 8 + lane % 8));
    } else {
#pragma unroll
      for (unsigned i = 0; i < 4; ++i) {
        to[Right ? i % 2 * 2 + i / 2 : i] =
            __float_as_uint(*at(outer + i % 2 * 8 + lane / 4, k + i / 2 * 4 + lane % 4));
      }
    }
    if constexpr (sizeof(T) == 4 && Rounds) {
#pragma unroll
      for (unsigned i = 0; i < 4; ++i) {
        to[i] = to_tf32(to[i]);
      }
    }
  }

  // As a right operand of 16 bits: adds the product of a warp's `rows` and its first columns.
  template <Cores Kind, int Columns>
  __device__ void multiply(float* sums, const unsigned* rows, unsigned k) const {
#pragma unroll
    for (unsigned column = 0; column < Columns; column += 16) {
      unsigned b[4];
      read_fragment<true>(b, column, k);
      mma<Kind>(sums + column / 2, rows, b[0], b[1]);
      mma<Kind>(sums + column / 2 + 4, rows, b[2], b[3]);
    }
  }
};

/// Tile: `Splits` teams each compute all of its sums, and take turns with K.
template <Cores Kind, int Rows, int Columns, int K, int Splits, bool LeftKMajor, bool RightKMajor>
struct Tile {
  static constexpr bool plain = Kind == Cores::plain;
  // What one thread has on plain cores, and one warp on tensor cores.
  static constexpr unsigned high = plain ? 4 : Rows < 32 ? Rows : 32;
  static constexpr unsigned wide = plain ? 4 : Columns < 32 ? Columns : 32;
  static constexpr unsigned across = Columns / wide, down = Rows / high, size = plain ? 1 : 32;
  static __device__ unsigned column_group() { return threadIdx.x / size % across; }
  static __device__ unsigned row_group() { return threadIdx.x / size / across % down; }
  static __device__ unsigned split() { return threadIdx.x / size / across / down; }

  template <class Total>
  static __device__ void clear(Total* sums) {
#pragma unroll
    for (unsigned at = 0; at < high * wide / size; ++at) {
      sums[at] = 0;
    }
  }

  template <class Total, class T>
  static __device__ void multiply(Total* sums, const T* left_stage, const T* right_stage) {
    const Panel<T, Rows, K, LeftKMajor> left{left_stage};
    const Panel<T, Columns, K, RightKMajor> right{right_stage};
    constexpr unsigned each = 16 / sizeof(T), turn = plain ? each : 2 * each;
#pragma unroll 4
    for (unsigned start = 0; start < K; start += Splits * turn) {
      const unsigned k = start + split() * turn;
      if constexpr (plain) {
        T a[4][each], b[4][each];
        left.read_own(a, row_group(), k);
        right.read_own(b, column_group(), k);
#pragma unroll
        for (unsigned at = 0; at < 16 * each; ++at) {
          sums[at % 16] = fma(a[at / 4 % 4][at / 16], b[at % 4][at / 16], sums[at % 16]);
        }
      } else {
        unsigned a[high / 16][4], b[wide / 16][4];
#pragma unroll
        for (unsigned i = 0; i < high / 16; ++i) {
          left.template read_fragment<false>(a[i], row_group() * high + 16 * i, k);
        }
#pragma unroll
        for (unsigned j = 0; j < wide / 16; ++j) {
          right.template read_fragment<true>(b[j], column_group() * wide + 16 * j, k);
        }
#pragma unroll
        for (unsigned at = 0; at < high / 16 * (wide / 8); ++at) {
          const unsigned j = at % (wide / 8);
          mma<Kind>(sums + 4 * at, a[at / (wide / 8)], b[j / 2][j % 2 * 2],
                    b[j / 2][j % 2 * 2 + 1]);
        }
      }
    }
  }

  template <int Pitch, class Total>
  static __device__ void total(Total* totals, const Total* sums) {
    const unsigned lane = threadIdx.x % 32;
#pragma unroll
    for (unsigned at = 0; at < high * wide / size; ++at) {
      const unsigned row =
          plain ? Panel<Total, Rows, K, LeftKMajor>::own(row_group(), at / 4)
                : row_group() * high + 2 * at / wide * 16 + at % 4 / 2 * 8 + lane / 4;
      const unsigned column =
          plain ? Panel<Total, Columns, K, RightKMajor>::own(column_group(), at % 4)
                : column_group() * wide + at / 4 * 8 % wide + lane % 4 * 2 + at % 2;
      totals[(split() * Rows + row) * Pitch + column] = sums[at];
    }
    __syncthreads();
    if constexpr (Splits > 1) {
#pragma unroll
      for (unsigned start = 0; start < Rows * Columns; start += Splits * across * down * size) {
        if (const unsigned at = start + threadIdx.x; at < Rows * Columns) {
          Total* const first = totals + at / Columns * Pitch + at % Columns;
          *first = add_pairwise<Splits, Rows * Pitch>(first);
        }
      }
      __syncthreads();
    }
  }

  template <int Count, int Stride, class Total>
  static __device__ Total add_pairwise(const Total* first) {
    if constexpr (Count == 1) {
      return *first;
    } else {
      return add_pairwise<Count / 2, Stride>(first) +
             add_pairwise<Count / 2, Stride>(first + Count / 2 * Stride);
    }
  }
};
