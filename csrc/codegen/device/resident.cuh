// A matrix that stays on the chip for all the steps of a recurrence.

/// Resident: as in schedule/recurrence.h. Each of the first `Rows` blocks brings a `row`, and gets
// its whole `product`. The two barriers count the bytes of rows and of products that have come.
template <int Threads, int Blocks, int Rows, int Groups, int Splits, int Chunks, int Kept>
struct Resident {
  static constexpr unsigned K = 4 * Chunks * Splits, Columns = 4 * Groups;

  template <class T, class Sum>
  static __device__ void load_four(Sum* to, const T* from) {
    if constexpr (sizeof(T) == 8) {
      load_shared<T, 2>(to, from);
      load_shared<T, 2>(to + 2, from + 2);
    } else {
      load_shared<T, 4>(to, from);
    }
  }

  template <class T, class Sum>
  static __device__ void sum_own_chunks(Sum* partials, const Sum* rows, const Sum* kept,
                                        const T* staged) {
    const unsigned split = threadIdx.x / Groups, group = threadIdx.x % Groups;
    Sum sums[Rows][4] = {};
#pragma unroll
    for (unsigned chunk = 0; chunk < Chunks; ++chunk) {
      Sum left[Rows][4], line[4];
#pragma unroll
      for (unsigned row = 0; row < Rows; ++row) {
        load_four(left[row], rows + row * K + 4 * (chunk * Splits + split));
      }
#pragma unroll
      for (unsigned k = 0; k < 4; ++k) {
        if (chunk >= Kept) {
          load_four(line, staged + 4 * ((4 * (chunk - Kept) + k) * Threads + threadIdx.x));
        }
#pragma unroll
        for (unsigned at = 0; at < 4 * Rows; ++at) {
          const Sum right = chunk < Kept ? kept[16 * chunk + 4 * k + at % 4] : line[at % 4];
          sums[at / 4][at % 4] = fma(left[at / 4][k], right, sums[at / 4][at % 4]);
        }
      }
    }
#pragma unroll
    for (unsigned row = 0; row < Rows; ++row) {
      Words<16> words[sizeof(Sum) / 4];
      memcpy(words, sums[row], sizeof words);
#pragma unroll
      for (unsigned at = 0; at < sizeof(Sum) / 4; ++at) {
        ((Words<16>*)(partials + (split * Rows + row) * Columns + 4 * group))[at] = words[at];
      }
    }
  }

  template <class T, class Sum>
  static __device__ void multiply(Sum* product, const Sum* row, const Sum* kept, const T* staged,
                                  Sum* scratch, unsigned long long* barriers, unsigned step) {
    constexpr unsigned each = 16 / sizeof(Sum);
    const unsigned rank = blockIdx.x % Blocks;
    Sum* const partials = scratch + (Blocks > 1 ? Rows * K : 0);
    __syncthreads();
    if constexpr (Blocks > 1) {
#pragma unroll
      for (unsigned first = 0; first < Blocks * K; first += Threads * each) {
        if (const unsigned at = first + threadIdx.x * each; rank < Rows && at < Blocks * K) {
          send(scratch + rank * K + at % K, ((const Words<16>*)(row + at % K))->at, barriers,
               at / K);
        }
      }
      receive(barriers, Rows * K * sizeof(Sum), step);
    }
    if (threadIdx.x < Groups * Splits) {
      sum_own_chunks(partials, Blocks > 1 ? scratch : row, kept, staged);
    }
    __syncthreads();
#pragma unroll
    for (unsigned first = 0; first < Rows * Columns; first += Threads * each) {
      if (const unsigned at = first + threadIdx.x * each; at < Rows * Columns) {
        Sum total[each] = {}, part[each];
#pragma unroll
        for (unsigned split = 0; split < Splits; ++split) {
          load_shared<Sum, each>(part, partials + split * Rows * Columns + at);
#pragma unroll
          for (unsigned i = 0; i < each; ++i) {
            total[i] += part[i];
          }
        }
        Words<16> words;
        memcpy(words.at, total, 16);
        if constexpr (Blocks > 1) {
          send(product + rank * Columns + at % Columns, words.at, barriers + 1, at / Columns);
        } else {
          *(Words<16>*)(product + at) = words;
        }
      }
    }
    if constexpr (Blocks == 1) {
      __syncthreads();
    } else if (rank < Rows) {
      receive(barriers + 1, Blocks * Columns * sizeof(Sum), step);
    }
  }
};
