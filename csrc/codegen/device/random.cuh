// Philox 4x32-10, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3" (2011).

/// philox_word: one of the four words of a block. Neighbouring elements ask for the same block,
/// which the compiler then computes once.
__device__ inline long long philox_word(long long key, long long draw, long long block,
                                        long long word) {
  unsigned key0 = (unsigned)key;
  unsigned key1 = (unsigned)((unsigned long long)key >> 32);
  unsigned a = (unsigned)draw;
  unsigned b = (unsigned)((unsigned long long)draw >> 32);
  unsigned c = (unsigned)block;
  unsigned d = (unsigned)((unsigned long long)block >> 32);
#pragma unroll
  for (int round = 0; round < 10; ++round) {
    const unsigned long long first = 0xD2511F53ULL * a;
    const unsigned long long second = 0xCD9E8D57ULL * c;
    a = (unsigned)(second >> 32) ^ b ^ key0;
    b = (unsigned)second;
    c = (unsigned)(first >> 32) ^ d ^ key1;
    d = (unsigned)first;
    key0 += 0x9E3779B9U;
    key1 += 0xBB67AE85U;
  }
  return word == 0 ? a : word == 1 ? b : word == 2 ? c : d;
}
