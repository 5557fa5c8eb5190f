// The emulator's twins of codegen/device/tensor_cores.cuh. It follows emulator_threads.cuh.

/// Calls `use` with what each thread of the warp has shown.
template <class Use>
void share_in_warp(const void* own, Use use) {
  Warp& warp = own_block().warps[threadIdx.x / 32];
  warp.shown[threadIdx.x % 32] = own;
  __syncwarp();
  use(warp.shown, threadIdx.x % 32);
  __syncwarp();
}

template <bool Transposed>
void load_matrices(unsigned* to, const void* row) {
  if ((unsigned long long)row % 16 != 0) {
    running->fault("a misaligned row of a matrix", -1, 0);
  }
  share_in_warp(row, [&](const void* const* rows, unsigned lane) {
    for (unsigned i = 0; i < 4; ++i) {
      const auto element = [&](unsigned line, unsigned at) {
        return (
            (const unsigned short*)rows[8 * i + (Transposed ? at : line)])[Transposed ? line : at];
      };
      to[i] = element(lane / 4, lane % 4 * 2) | (unsigned)element(lane / 4, lane % 4 * 2 + 1) << 16;
    }
  });
}

enum class Cores { plain, f16, bf16, tf32, f64 };

inline unsigned to_tf32(unsigned bits) {
  return (bits >> 23 & 0xff) == 0xff ? bits : (bits + 0x1000) & ~0x1fffu;
}

template <Cores Kind>
float dot_of_words(unsigned a, unsigned b) {
  if (Kind == Cores::tf32) {
    return __uint_as_float(a) * __uint_as_float(b);
  }
  const auto value = [](unsigned bits) {
    return Kind == Cores::f16 ? from_half_bits(bits) : __uint_as_float(bits << 16);
  };
  return value(a) * value(b) + value(a >> 16) * value(b >> 16);
}

template <Cores Kind>
void mma(float* sums, const unsigned* rows, unsigned front, unsigned back) {
  const unsigned own[6] = {rows[0], rows[1], rows[2], rows[3], front, back};
  share_in_warp(own, [&](const void* const* all, unsigned lane) {
    for (unsigned i = 0; i < 4; ++i) {
      for (unsigned k = 0; k < 8; ++k) {
        const unsigned column = lane % 4 * 2 + i % 2;
        sums[i] +=
            dot_of_words<Kind>(((const unsigned*)all[lane / 4 * 4 + k % 4])[i / 2 + k / 4 * 2],
                               ((const unsigned*)all[column * 4 + k % 4])[4 + k / 4]);
      }
    }
  });
}

template <Cores Kind>
void mma(double* sums, const unsigned* rows, unsigned front, unsigned back) {
  const unsigned words[6] = {rows[0], rows[1], rows[2], rows[3], front, back};
  double own[3];
  memcpy(own, words, sizeof own);
  share_in_warp(own, [&](const void* const* all, unsigned lane) {
    for (unsigned i = 0; i < 4; ++i) {
      for (unsigned k = 0; k < 4; ++k) {
        sums[i] += ((const double*)all[lane / 4 * 4 + k])[i / 2] *
                   ((const double*)all[(lane % 4 * 2 + i % 2) * 4 + k])[2];
      }
    }
  });
}

inline void release_to_warpgroups() {}
inline void begin_products() {}
inline unsigned shared_address(const void* place) {
  return (const char*)place - own_block().shared;
}

/// A row or a column of the operand that a descriptor of `wgmma` names, with a swizzle of 128
/// bytes.
template <Cores Kind, bool KMajor>
__attribute__((optimize("O2"))) void read_described(float* to, unsigned long long descriptor,
                                                    unsigned outer) {
  constexpr unsigned size = Kind == Cores::tf32 ? 4 : 2;
  const unsigned slab = (descriptor >> 16 & 0x3fff) * 16, group = (descriptor >> 32 & 0x3fff) * 16;
  const unsigned first =
      (descriptor & 0x3fff) * 16 +
      (KMajor ? outer / 8 * group + outer % 8 * 128 : outer / 64 * slab + outer % 64 * size);
  const char* const shared = own_block().shared;
  for (unsigned k = 0; k < 32 / size; ++k) {
    const unsigned plain = first + (KMajor ? k * size : k / 8 * group + k % 8 * 128);
    const unsigned address = plain ^ (plain >> 3 & 0x70);
    if (descriptor >> 62 != 1 || address >= running->shared_bytes) {
      running->fault("a stray operand of a warpgroup", -1, address);
    }
    const unsigned bits = size == 4 ? *(const unsigned*)(shared + address) & ~0x1fffu
                                    : *(const unsigned short*)(shared + address) << 16;
    if constexpr (Kind == Cores::f16) {
      to[k] = from_half_bits(bits >> 16);
    } else {
      memcpy(to + k, &bits, 4);
    }
  }
}

/// A thread's share of a warpgroup's product. It happens only at the wait, as a copy does.
struct Issued {
  void (*finish)(Issued&);
  float* sums;
  unsigned long long left, right;
  float rows[2][16];
  int ends;  ///< of batches, since it was issued
  Issued* next;
};

template <Cores Kind, int Columns, bool LeftKMajor, bool RightKMajor, bool Adds>
__attribute__((optimize("O2"))) void finish_product(Issued& p) {
  constexpr unsigned depth = Kind == Cores::tf32 ? 8 : 16;
  const unsigned lane = threadIdx.x % 32, row = threadIdx.x / 32 % 4 * 16 + lane / 4;
  for (unsigned at = 0; Kind != Cores::tf32 && at < 2; ++at) {
    read_described<Kind, LeftKMajor>(p.rows[at], p.left, row + 8 * at);
  }
  for (unsigned at = 0; at < Columns / 4; ++at) {
    float* sums = p.sums + at / 2 * 4 + at % 2;
    float upper = Adds ? sums[0] : 0, lower = Adds ? sums[2] : 0;
    float column[depth];
    read_described<Kind, RightKMajor>(column, p.right, at / 2 * 8 + lane % 4 * 2 + at % 2);
    for (unsigned k = 0; k < depth; ++k) {
      upper += p.rows[0][k] * column[k], lower += p.rows[1][k] * column[k];
    }
    sums[0] = upper, sums[2] = lower;
  }
}

inline Issued& issue(const Issued& product) {
  Issued** link = &own_block().products[threadIdx.x];
  while (*link != nullptr) {
    link = &(*link)->next;
  }
  *link = (Issued*)__builtin_malloc(sizeof(Issued));
  return **link = product;
}

template <Cores Kind, int Columns, bool LeftKMajor, bool RightKMajor>
void product(float* sums, unsigned long long left, unsigned long long right) {
  issue({finish_product<Kind, Columns, LeftKMajor, RightKMajor, true>, sums, left, right});
}

template <int Columns, bool Adds>
void product(float* sums, const unsigned* rows, unsigned long long right) {
  Issued& p = issue({finish_product<Cores::tf32, Columns, true, true, Adds>, sums, 0, right});
  share_in_warp(rows, [&](const void* const* all, unsigned lane) {
    for (unsigned at = 0; at < 16; ++at) {
      const unsigned k = at / 2;
      const unsigned word = ((const unsigned*)all[lane / 4 * 4 + k % 4])[at % 2 + k / 4 * 2];
      p.rows[at % 2][k] = __uint_as_float(word & ~0x1fffu);
    }
  });
}

inline void end_products() {
  for (Issued* p = own_block().products[threadIdx.x]; p != nullptr; p = p->next) {
    ++p->ends;
  }
}

template <int Pending, int Columns>
void wait_for_products(float*) {
  Issued** const link = &own_block().products[threadIdx.x];
  while (*link != nullptr && (*link)->ends > Pending) {
    Issued* p = *link;
    p->finish(*p);
    *link = p->next;
    __builtin_free(p);
  }
}

/// The twin of `TensorMap` in target.h.
struct MapLayout {
  unsigned argument, lines, offset, extents[4], strides[3];
  short first[2], last[2], steps[2];
};

struct TensorMap {
  Input<unsigned short> buffer;
  MapLayout layout;
};

template <>
struct Argument<TensorMap> {
  static TensorMap read(int at) {
    return {Argument<Input<unsigned short>>::read(at),
            running->maps[running->maps[0].argument != at]};
  }
};

/// What the 8 bytes of an `mbarrier` hold.
struct Arrivals {
  unsigned short expected, arrived;
  unsigned phase;
};

inline void expect_boxes(unsigned long long* barrier, unsigned count) {
  *(Arrivals*)barrier = {(unsigned short)count, 0, 0};
}

/// It happens at once, so that a copy into a stage that is still being read shows. `locate` gives
/// the coordinates of each line in turn, but for the first.
template <int Bytes, class Locate>
void copy_lines(void* to, const TensorMap& map, unsigned long long* barrier, unsigned first,
                Locate locate) {
  const MapLayout& layout = map.layout;
  if (shared_address(to) % 1024 != 0 || Bytes != 128 * layout.lines ||
      (layout.strides[0] | layout.strides[1] | layout.strides[2]) % 8 != 0) {
    running->fault("a misaligned box", layout.argument, layout.offset);
  }
  (map.buffer + layout.offset).span(8);
  for (unsigned line = 0; line < layout.lines; ++line) {
    unsigned place[3] = {};
    locate(place);
    unsigned long long start = layout.offset;
    bool inside = true;
    for (unsigned axis = 0; axis < 3; ++axis) {
      start += 1ull * place[axis] * layout.strides[axis];
      inside = inside && place[axis] < layout.extents[axis + 1];
    }
    for (unsigned at = 64 * line, column = first; at < 64 * line + 64; ++at, ++column) {
      ((unsigned short*)to)[at ^ (at >> 3 & 0x38)] =
          inside && column < layout.extents[0] ? map.buffer[start + column] : 0;
    }
  }
  Arrivals& arrivals = *(Arrivals*)barrier;
  ++progress;
  if (++arrivals.arrived == arrivals.expected) {
    arrivals = {arrivals.expected, 0, arrivals.phase + 1};
  }
}

template <int Bytes>
void copy_box(void* to, const TensorMap& map, unsigned long long* barrier, unsigned x, unsigned y,
              unsigned z) {
  copy_lines<Bytes>(to, map, barrier, x, [&](unsigned* place) { place[0] = y++, place[1] = z; });
}

template <int Bytes>
void copy_windows(void* to, const TensorMap& map, unsigned long long* barrier, unsigned channel,
                  int x, int y, unsigned image, unsigned short right, unsigned short down) {
  const MapLayout& layout = map.layout;
  const auto wraps = [&](int& at, int axis) {
    const bool is_past =
        (at += layout.steps[axis]) >= (int)layout.extents[axis + 1] + layout.last[axis];
    at = is_past ? layout.first[axis] : at;
    return is_past;
  };
  copy_lines<Bytes>(to, map, barrier, channel, [&](unsigned* place) {
    place[0] = x + right, place[1] = y + down, place[2] = image;
    image += wraps(x, 0) && wraps(y, 1);
  });
}

inline void wait_for_boxes(unsigned long long* barrier, unsigned parity) {
  while (((Arrivals*)barrier)->phase % 2 == parity) {
    back_off();
  }
}

/// Here `phase` counts all the bytes that have come.
inline void send(void* to, const unsigned* words, unsigned long long* barrier, unsigned rank) {
  memcpy(in_block((unsigned char*)to, rank), words, 16);
  ((Arrivals*)in_block((unsigned char*)barrier, rank))->phase += 16;
  ++progress;
}

inline void receive(unsigned long long* barrier, unsigned bytes, unsigned round) {
  while (((Arrivals*)barrier)->phase - bytes * round < bytes) {
    back_off();
  }
  if (((Arrivals*)barrier)->phase != bytes * (round + 1)) {
    running->fault("bytes that come before their round", -1, round);
  }
}
