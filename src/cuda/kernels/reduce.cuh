// Reductions among the threads of a block, and among the blocks of a cluster.
#pragma once

#include "scalar.cuh"

namespace snug {

template <int kLanes, int kStride, typename T, typename Combine>
SNUG_INLINE T reduce_lanes(T value, Combine combine) {
#pragma unroll
  for (int distance = kStride; distance < kLanes * kStride; distance *= 2) {
    value = combine(value, static_cast<T>(__shfl_xor_sync(~0U, value, distance)));
  }
  return value;
}

/// A team is kTeam threads, kStride apart; both are powers of two. Every member gets the team's result, combined in a
/// fixed order. Every thread of the block calls this.
template <int kThreads, int kTeam, int kStride, typename T, int kCount, typename Combine>
SNUG_INLINE void reduce_team(T (&values)[kCount], Combine combine) {
  constexpr int kLanes = ptx::least(kTeam, ptx::greatest(32 / kStride, 1));  // Members in one warp.
  constexpr int kWarps = kTeam / kLanes;
#pragma unroll
  for (T& value : values) value = reduce_lanes<kLanes, kStride>(value, combine);

  if constexpr (kWarps > 1) {
    __shared__ T partials[kCount][kWarps][kThreads / kTeam];
    const int member = threadIdx.x / kStride % kTeam;
    const int team = threadIdx.x / (kStride * kTeam) * kStride + threadIdx.x % kStride;
    if (member % kLanes == 0) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) partials[i][member / kLanes][team] = values[i];
    }
    __syncthreads();
    constexpr int kReaders = ptx::least(kLanes, kWarps);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      T value = partials[i][member % kReaders][team];
#pragma unroll
      for (int warp = kReaders; warp < kWarps; warp += kReaders) {
        value = combine(value, partials[i][warp + member % kReaders][team]);
      }
      values[i] = reduce_lanes<kReaders, kStride>(value, combine);
    }
  }
}

/// Returns once all the blocks of the cluster have started, and so can be written to. Every thread calls it.
SNUG_INLINE void wait_for_cluster_start() {
  asm volatile("barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;" ::: "memory");
}

/// Follows reduce_team, to combine the teams at the same place in the kBlocks blocks of a cluster along z.
template <int kThreads, int kTeam, int kStride, int kBlocks, typename T, int kCount, typename Combine>
SNUG_INLINE void reduce_cluster(T (&values)[kCount], Combine combine) {
  static_assert(kTeam >= kBlocks);
  constexpr int kWidth = ptx::least(kCount, 16 / sizeof(T));
  struct alignas(kWidth * sizeof(T)) Vector {
    T elements[kWidth];
  };
  __shared__ Vector partials[kBlocks][kCount / kWidth][kThreads / kTeam];
  const int member = threadIdx.x / kStride % kTeam;
  const int team = threadIdx.x / (kStride * kTeam) * kStride + threadIdx.x % kStride;
#pragma unroll
  for (int i = 0; member < kBlocks && i < kCount / kWidth; ++i) {
    Vector* remote;
    asm("mapa.u64 %0, %1, %2;" : "=l"(remote) : "l"(&partials[blockIdx.z][i][team]), "r"(member));
    Vector own;
#pragma unroll
    for (int j = 0; j < kWidth; ++j) own.elements[j] = values[i * kWidth + j];
    *remote = own;
  }
  asm volatile("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;" ::: "memory");
#pragma unroll
  for (int block = 0; block < kBlocks; ++block) {
#pragma unroll
    for (int i = 0; i < kCount / kWidth; ++i) {
      const Vector partial = partials[block][i][team];
#pragma unroll
      for (int j = 0; j < kWidth; ++j) {
        T& value = values[i * kWidth + j];
        value = block == 0 ? partial.elements[j] : combine(value, partial.elements[j]);
      }
    }
  }
}

}  // namespace snug
