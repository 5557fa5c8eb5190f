// A block's tile of attention. Each warp has 16 queries, and takes the keys a stage at a time.

/// Attention: `sums` has a thread's share of the result, and then for each of its two rows the
// highest score so far and the total of the weights, all relative to that.
template <Cores Kind, int Rows, int Columns, int Keys, int Depth, bool ValuesKMajor,
          bool QueriesKMajor, bool KeysKMajor>
struct Attention {
  static constexpr unsigned highest = Columns / 2, weight = highest + 2;

  static __device__ void clear(float* sums) {
#pragma unroll
    for (unsigned at = 0; at < Columns / 2 + 4; ++at) {
      sums[at] = at / 2 == Columns / 4 ? -infinity<float>() : 0;
    }
  }

  template <class T>
  static __device__ void multiply(float* sums, const T* bias_stage, const T* value_stage,
                                  const T* query_stage, const T* key_stage, float scale) {
    const Panel<T, Rows, Keys, true> bias{bias_stage};
    const Panel<T, Columns, Keys, ValuesKMajor> values{value_stage};
    const Panel<T, Rows, Depth, QueriesKMajor> queries{query_stage};
    const Panel<T, Keys, Depth, KeysKMajor> keys{key_stage};
    const unsigned row = threadIdx.x / 32 * 16;
    float scores[Keys / 2] = {};
#pragma unroll
    for (unsigned k = 0; k < Depth; k += 16) {
      unsigned a[4];
      queries.template read_fragment<false>(a, row, k);
      keys.template multiply<Kind, Keys>(scores, a, k);
    }
    float top[2] = {sums[highest], sums[highest + 1]};
#pragma unroll
    for (unsigned j = 0; j < Keys / 16; ++j) {
      unsigned words[4];
      float added[8];
      bias.template read_fragment<false>(words, row, 16 * j);
      from_words<T, 8>(added, words);
#pragma unroll
      for (unsigned i = 0; i < 8; ++i) {
        scores[8 * j + i] = fmaf(scores[8 * j + i], scale, added[i]);
        top[i / 2 % 2] = fmaxf(top[i / 2 % 2], scores[8 * j + i]);
      }
    }
    float fade[2];
#pragma unroll
    for (unsigned i = 0; i < 2; ++i) {
      top[i] = fmaxf(top[i], from_lane(top[i], threadIdx.x % 32 ^ 1));
      const float best = fmaxf(top[i], from_lane(top[i], threadIdx.x % 32 ^ 2));
      top[i] = best == __uint_as_float(0xff800000) ? 0.0f : best;  // it has seen nothing so far
      fade[i] = fast_decay(top[i] - sums[highest + i]);
      sums[highest + i] = best;
      sums[weight + i] *= fade[i];
    }
#pragma unroll
    for (unsigned at = 0; at < Columns / 2; ++at) {
      sums[at] *= fade[at / 2 % 2];
    }
#pragma unroll
    for (unsigned j = 0; j < Keys / 16; ++j) {
      unsigned a[4];
#pragma unroll
      for (unsigned i = 0; i < 4; ++i) {
        const float low = fast_decay(top[i % 2] - scores[8 * j + 2 * i]);
        const float high = fast_decay(top[i % 2] - scores[8 * j + 2 * i + 1]);
        sums[weight + i % 2] += low + high;
        a[i] = pack<T>(low, high);
      }
      values.template multiply<Kind, Columns>(sums, a, 16 * j);
    }
  }

  // A row that has seen nothing gives zeros.
  template <int Pitch>
  static __device__ void total(float* totals, const float* sums) {
    const unsigned lane = threadIdx.x % 32;
#pragma unroll
    for (unsigned i = 0; i < 2; ++i) {
      float all = sums[weight + i] + from_lane(sums[weight + i], lane ^ 1);
      all += from_lane(all, lane ^ 2);
      const float share = all == 0.0f ? 0.0f : 1.0f / all;
      float* const row = totals + (threadIdx.x / 32 * 16 + 8 * i + lane / 4) * Pitch + lane % 4 * 2;
#pragma unroll
      for (unsigned at = 0; at < Columns / 4; ++at) {
        row[at / 2 * 8 + at % 2] = sums[at / 2 * 4 + 2 * i + at % 2] * share;
      }
    }
    __syncthreads();
  }
};
