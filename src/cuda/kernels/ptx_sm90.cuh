// Hopper's instructions: transaction barriers, clusters, the tensor copy engine (TMA) and warpgroup products.
// The wgmma instruction itself names every accumulator register, so the host prints it (cuda/emit/wgmma_source.h).
#pragma once

#include "ptx.cuh"

namespace ptx {

/// A CUtensorMap. Pass it as a __grid_constant__ kernel parameter.
struct alignas(64) TensorMap {
  u64 opaque[16];
};

/// True in exactly one lane of a converged warp.
__device__ __forceinline__ bool elect_one() {
  u32 elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
  return elected != 0;
}

/// Changes the registers of each thread of a whole warpgroup from kFrom, its count at launch, to kTo.
template <int kFrom, int kTo>
__device__ __forceinline__ void set_registers() {
  if constexpr (kTo > kFrom) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kTo));
  if constexpr (kTo < kFrom) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kTo));
}

// Clusters.

/// The address of this block's shared `address` in the block of the cluster that has `rank`.
__device__ __forceinline__ u32 address_in_block(u32 address, int rank) {
  u32 remote;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(address), "r"(rank));
  return remote;
}

/// Publishes freshly initialised barriers to the whole cluster. Every thread calls it.
__device__ __forceinline__ void cluster_sync_after_init() {
  asm volatile("barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;" ::: "memory");
}

// Barriers: eight bytes of shared memory each. A phase ends when its arrivals and its expected bytes have all come.

__device__ __forceinline__ void barrier_init(u32 barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

/// Follows barrier_init(), before the block or the cluster synchronises.
__device__ __forceinline__ void barrier_init_fence() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

__device__ __forceinline__ void barrier_arrive(u32 barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

__device__ __forceinline__ void barrier_arrive_in_block(u32 barrier, int rank) {
  asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(address_in_block(barrier, rank)) : "memory");
}

__device__ __forceinline__ void barrier_arrive_expecting(u32 barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

/// Waits for the end of the phase with this parity. On a fresh barrier, parity 1 passes at once.
__device__ __forceinline__ void barrier_wait(u32 barrier, int parity) {
  asm volatile(
      "{ .reg .pred done;\n"
      "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
      "@!done bra again; }" ::"r"(barrier),
      "r"(parity)
      : "memory");
}

/// A position in a ring of kStages buffers, with the parity of the lap.
template <int kStages>
struct Ring {
  int stage = 0;
  int parity = 0;

  __device__ __forceinline__ void advance() {
    if (++stage == kStages) {
      stage = 0;
      parity ^= 1;
    }
  }
};

/// Stores 16 bytes in a block of the cluster, and counts them on a barrier there. Both come from address_in_block().
__device__ __forceinline__ void store_in_block(u32 target, u32 barrier, float4 value) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%2, %3, %4, %5}, [%1];" ::"r"(target),
      "r"(barrier), "f"(value.x), "f"(value.y), "f"(value.z), "f"(value.w)
      : "memory");
}

/// The inverse of load_matrices().
__device__ __forceinline__ void store_matrices(u32 address, u32 r0, u32 r1, u32 r2, u32 r3) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(r0), "r"(r1),
               "r"(r2), "r"(r3)
               : "memory");
}

/// Orders this thread's ordinary shared-memory writes before later reads by TMA or wgmma.
__device__ __forceinline__ void async_proxy_fence() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// TMA. Coordinates go innermost first. What lies outside the tensor reads as zero, and still counts on the barrier.

__device__ __forceinline__ void prefetch_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

__device__ __forceinline__ void prefetch_box(const TensorMap& map, int x, int y, int z) {
  asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1, %2, %3}];" ::"l"(&map), "r"(x), "r"(y), "r"(z)
               : "memory");
}

// Operands 0 to 3 are the target, the map, the barrier and the mask of receiving blocks.
#define SNUG_TMA_LOAD(mode, source, ...)                                                                           \
  if constexpr (kBlocks == 1) {                                                                                    \
    asm volatile("cp.async.bulk.tensor." mode ".shared::cluster.global.mbarrier::complete_tx::bytes [%0], " source \
                 ";" ::"r"(target),                                                                                \
                 "l"(&map), "r"(barrier), "n"(0), __VA_ARGS__                                                      \
                 : "memory");                                                                                      \
  } else {                                                                                                         \
    asm volatile("cp.async.bulk.tensor." mode                                                                      \
                 ".shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], " source           \
                 ", %3;" ::"r"(target),                                                                            \
                 "l"(&map), "r"(barrier), "h"(static_cast<unsigned short>((1 << kBlocks) - 1)), __VA_ARGS__        \
                 : "memory");                                                                                      \
  }

/// Loads a box of a tiled map into the first kBlocks blocks of the cluster; with 1, into this block.
template <int kBlocks = 1>
__device__ __forceinline__ void load_box(u32 target, const TensorMap& map, u32 barrier, int x, int y, int z) {
  SNUG_TMA_LOAD("3d", "[%1, {%4, %5, %6}], [%2]", "r"(x), "r"(y), "r"(z))
}
template <int kBlocks = 1>
__device__ __forceinline__ void load_box(u32 target, const TensorMap& map, u32 barrier, int x, int y, int z, int w) {
  SNUG_TMA_LOAD("4d", "[%1, {%4, %5, %6, %7}], [%2]", "r"(x), "r"(y), "r"(z), "r"(w))
}

/// Loads a column of pixels through an im2col map. The first one's window has its corner at `corner` of `image`, and
/// `tap` is the offset within each window; both list the outermost spatial axis first.
template <int kBlocks, int kRank>
__device__ __forceinline__ void load_pixels(u32 target, const TensorMap& map, u32 barrier, int channel, int image,
                                            const int (&corner)[kRank], const unsigned short (&tap)[kRank]) {
  if constexpr (kRank == 1) {
    SNUG_TMA_LOAD("3d.im2col", "[%1, {%4, %5, %6}], [%2], {%7}", "r"(channel), "r"(corner[0]), "r"(image), "h"(tap[0]))
  } else if constexpr (kRank == 2) {
    SNUG_TMA_LOAD("4d.im2col", "[%1, {%4, %5, %6, %7}], [%2], {%8, %9}", "r"(channel), "r"(corner[1]), "r"(corner[0]),
                  "r"(image), "h"(tap[1]), "h"(tap[0]))
  } else {
    SNUG_TMA_LOAD("5d.im2col", "[%1, {%4, %5, %6, %7, %8}], [%2], {%9, %10, %11}", "r"(channel), "r"(corner[2]),
                  "r"(corner[1]), "r"(corner[0]), "r"(image), "h"(tap[2]), "h"(tap[1]), "h"(tap[0]))
  }
}
#undef SNUG_TMA_LOAD

// Warpgroup products.

/// Describes a matrix that TMA wrote as rows of kRowBytes (32, 64 or 128) with the swizzle of that width, in a buffer
/// aligned to eight rows. If rows run along K, the next instruction's operand is 32 bytes on. If they run along M or N
/// (the transposed form), it is 16 rows on, and `panel_bytes` is the distance to the rows' continuation.
/// Groups of eight rows lie `group_bytes` apart. The swizzle follows the address, so a matrix may start at any row.
/// To move a descriptor by some bytes, add a sixteenth of them.
template <int kRowBytes>
__device__ __forceinline__ u64 matrix_descriptor(u32 address, int panel_bytes = 16, int group_bytes = 8 * kRowBytes) {
  constexpr u64 kSwizzle = kRowBytes == 128 ? 1 : kRowBytes == 64 ? 2 : 3;
  const u64 high = kSwizzle << 62 | static_cast<u64>(group_bytes / 16) << 32;
  return high | static_cast<u32>(panel_bytes / 16) << 16 | (address & 0x3ffff) >> 4;
}

/// The same as adding, but in 32 bits, since the address never carries.
__device__ __forceinline__ u64 advance_descriptor(u64 descriptor, u32 sixteenths) {
  return (descriptor & ~0xffffffffULL) | (static_cast<u32>(descriptor) + sixteenths);
}

/// Precedes the first wgmma, and any whose registers other instructions have touched.
__device__ __forceinline__ void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ __forceinline__ void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int kPending>
__device__ __forceinline__ void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

/// Keeps the compiler from moving uses of accumulators across a wgmma_wait() or wgmma_fence().
template <int kCount>
__device__ __forceinline__ void pin_registers(float (&values)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) asm volatile("" : "+f"(values[i])::"memory");
}
template <int kCount>
__device__ __forceinline__ void pin_registers(int (&values)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) asm volatile("" : "+r"(values[i])::"memory");
}

}  // namespace ptx
