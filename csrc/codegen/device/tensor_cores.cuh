// The instructions of tensor cores. device/emulator_tensor_cores.cuh has a twin of each.

/// load_matrices: four of 8 rows and 16 bytes, from shared memory. Each lane names one `row`.
template <bool Transposed>
__device__ inline void load_matrices(unsigned* to, const void* row) {
  const unsigned address = __cvta_generic_to_shared(row);
  if constexpr (Transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(address)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(address)
                 : "memory");
  }
}

/// Cores, to_tf32, mma: a warp adds the product of 16 rows and 8 columns, 32 bytes deep, to `sums`.
enum class Cores { plain, f16, bf16, tf32, f64 };
__device__ inline unsigned to_tf32(unsigned bits) {
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
  return bits;
}
#define JITFUSE_MMA(form)                                                    \
  asm("mma.sync.aligned." form                                               \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
      : "r"(rows[0]), "r"(rows[1]), "r"(rows[2]), "r"(rows[3]), "r"(front), "r"(back))
template <Cores Kind>
__device__ inline void mma(float* sums, const unsigned* rows, unsigned front, unsigned back) {
  if constexpr (Kind == Cores::f16) {
    JITFUSE_MMA("m16n8k16.row.col.f32.f16.f16");
  } else if constexpr (Kind == Cores::bf16) {
    JITFUSE_MMA("m16n8k16.row.col.f32.bf16.bf16");
  } else {
    JITFUSE_MMA("m16n8k8.row.col.f32.tf32.tf32");
  }
}
template <Cores Kind>
__device__ inline void mma(double* sums, const unsigned* rows, unsigned front, unsigned back) {
  asm("{ .reg .f64 a, b, c; mov.b64 a, {%4, %5}; mov.b64 b, {%6, %7}; mov.b64 c, {%8, %9};"
      "mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {a, b}, {c}, "
      "{%0, %1, %2, %3}; }"
      : "+d"(sums[0]), "+d"(sums[1]), "+d"(sums[2]), "+d"(sums[3])
      : "r"(rows[0]), "r"(rows[1]), "r"(rows[2]), "r"(rows[3]), "r"(front), "r"(back));
}

/// release_to_warpgroups: after the next barrier they see what this thread wrote to shared memory.
__device__ inline void release_to_warpgroups() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

/// shared_address, begin_products, product, end_products, wait_for_products: four warps multiply 64
/// rows by
// `Columns`, 32 bytes deep, while they go on. `sums` are theirs until their batch is waited for.
__device__ inline unsigned shared_address(const void* place) {
  return __cvta_generic_to_shared(place);
}
__device__ inline void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
#define JITFUSE_4(at) "+f"(sums[at]), "+f"(sums[at + 1]), "+f"(sums[at + 2]), "+f"(sums[at + 3])
#define JITFUSE_16(at) JITFUSE_4(at), JITFUSE_4(at + 4), JITFUSE_4(at + 8), JITFUSE_4(at + 12)
#define JITFUSE_FIRST_32                                                                       \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, " \
  "%20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define JITFUSE_NEXT_32                                                                        \
  "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, " \
  "%50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define JITFUSE_WGMMA(form, after_32, after_64, ...)                                             \
  if constexpr (Columns == 64) {                                                                 \
    asm volatile("wgmma.mma_async.sync.aligned.m64n64" form " {" JITFUSE_FIRST_32 "}, " after_32 \
                 : JITFUSE_16(0), JITFUSE_16(16)                                                 \
                 : __VA_ARGS__);                                                                 \
  } else {                                                                                       \
    asm volatile("wgmma.mma_async.sync.aligned.m64n128" form " {" JITFUSE_FIRST_32               \
                 ", " JITFUSE_NEXT_32 "}, " after_64                                             \
                 : JITFUSE_16(0), JITFUSE_16(16), JITFUSE_16(32), JITFUSE_16(48)                 \
                 : __VA_ARGS__);                                                                 \
  }
#define JITFUSE_FROM_SHARED(form)                                                                \
  JITFUSE_WGMMA(form, "%32, %33, 1, 1, 1, %34, %35;", "%64, %65, 1, 1, 1, %66, %67;", "l"(left), \
                "l"(right), "n"(int(!LeftKMajor)), "n"(int(!RightKMajor)))
template <Cores Kind, int Columns, bool LeftKMajor, bool RightKMajor>
__device__ inline void product(float* sums, unsigned long long left, unsigned long long right) {
  if constexpr (Kind == Cores::f16) {
    JITFUSE_FROM_SHARED("k16.f32.f16.f16")
  } else {
    JITFUSE_FROM_SHARED("k16.f32.bf16.bf16")
  }
}
// In TF32, of which the cores ignore the low bits. The `rows` are as `mma` takes them.
template <int Columns, bool Adds>
__device__ inline void product(float* sums, const unsigned* rows, unsigned long long right){
    JITFUSE_WGMMA("k8.f32.tf32.tf32", "{%32, %33, %34, %35}, %36, %37, 1, 1;",
                  "{%64, %65, %66, %67}, %68, %69, 1, 1;", "r"(rows[0]), "r"(rows[1]), "r"(rows[2]),
                  "r"(rows[3]), "l"(right), "n"(int(Adds)))} __device__ inline void end_products() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}
template <int Pending, int Columns>
__device__ inline void wait_for_products(float* sums) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
#pragma unroll
  for (int at = 0; Pending == 0 && at < Columns / 2; ++at) {
    asm volatile("" : "+f"(sums[at])::"memory");
  }
}

/// TensorMap, expect_boxes, copy_box, wait_for_boxes: the copy engine brings a box of a tensor to
// shared memory, with zeros for what lies outside. A barrier's phase ends when `count` have come.
struct alignas(64) TensorMap {
  unsigned long long opaque[16];
};
__device__ inline void expect_boxes(unsigned long long* barrier, unsigned count) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1; fence.proxy.async.shared::cta;" ::"r"(
                   shared_address(barrier)),
               "r"(count)
               : "memory");
}
template <int Bytes>
__device__ inline void copy_box(void* to, const TensorMap& map, unsigned long long* barrier,
                                unsigned x, unsigned y, unsigned z) {
  asm volatile(
      "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%2], %6;"
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, "
      "%4, %5}], [%2];" ::"r"(shared_address(to)),
      "l"(&map), "r"(shared_address(barrier)), "r"(x), "r"(y), "r"(z), "n"(Bytes)
      : "memory");
}
__device__ inline void wait_for_boxes(unsigned long long* barrier, unsigned parity) {
  asm volatile(
      "{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done "
      "bra again; }" ::"r"(shared_address(barrier)),
      "r"(parity)
      : "memory");
}

/// copy_windows: the same for one element, at `right` and `down`, of each of some windows. The
// first begins at `x` and `y` of an `image`, and the others follow as the map's slides say.
template <int Bytes>
__device__ inline void copy_windows(void* to, const TensorMap& map, unsigned long long* barrier,
                                    unsigned channel, int x, int y, unsigned image,
                                    unsigned short right, unsigned short down) {
  asm volatile(
      "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%2], %9;"
      "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes [%0], "
      "[%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(shared_address(to)),
      "l"(&map), "r"(shared_address(barrier)), "r"(channel), "r"(x), "r"(y), "r"(image), "h"(right),
      "h"(down), "n"(Bytes)
      : "memory");
}

/// send, receive: 16 bytes go to a place in another block of the cluster, and count at its
// `barrier`, which expects one arrival. No fence is needed, so neither waits for global memory.
__device__ inline void send(void* to, const unsigned* words, unsigned long long* barrier,
                            unsigned rank) {
  asm volatile(
      "{ .reg .u32 to, counter; mapa.shared::cluster.u32 to, %0, %2; "
      "mapa.shared::cluster.u32 counter, %1, %2; "
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [to], {%3, %4, %5, %6}, "
      "[counter]; }" ::"r"(shared_address(to)),
      "r"(shared_address(barrier)), "r"(rank), "r"(words[0]), "r"(words[1]), "r"(words[2]),
      "r"(words[3])
      : "memory");
}
// The whole block waits for so many `bytes` in each `round`.
__device__ inline void receive(unsigned long long* barrier, unsigned bytes, unsigned round) {
  if (threadIdx.x == 0) {
    asm volatile(
        "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(barrier)),
        "r"(bytes)
        : "memory");
  }
  wait_for_boxes(barrier, round % 2);
}
