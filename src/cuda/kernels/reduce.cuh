// Reductions among the threads of a block.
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

}  // namespace snug
