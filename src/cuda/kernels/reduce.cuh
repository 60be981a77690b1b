// Reductions among the threads of a block, and among the blocks of a cluster.
#pragma once

#include "ptx_sm90.cuh"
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

#if __CUDA_ARCH__ >= 900

/// Combines the teams at the same place in the kBlocks blocks of a cluster along z, for up to kReductions reductions.
/// Every thread constructs it and makes every call. Results go straight to the other blocks' shared memory, since a
/// cluster barrier would cost a fence.
template <int kThreads, int kTeam, int kStride, int kBlocks, int kReductions>
class ClusterReducer {
 public:
  SNUG_INLINE ClusterReducer() {
    __shared__ u64 barriers[kReductions];
    barrier_ = ptx::shared_address(barriers);
    if (threadIdx.x < kReductions) ptx::barrier_init(barrier_ + 8 * threadIdx.x, 1);
    ptx::barrier_init_fence();
    ptx::cluster_sync_after_init();
  }

  /// Follows reduce_team.
  template <typename T, int kCount, typename Combine>
  SNUG_INLINE void operator()(T (&values)[kCount], Combine combine) {
    static_assert(kTeam >= kBlocks && kReductions <= kThreads);
    constexpr int kVectors = ptx::ceil_div(kCount * sizeof(T), 16);
    union Share {
      float4 vectors[kVectors];
      T elements[kCount];
    };
    __shared__ Share shares[kBlocks][kThreads / kTeam];
    const int member = threadIdx.x / kStride % kTeam;
    const int team = threadIdx.x / (kStride * kTeam) * kStride + threadIdx.x % kStride;
    if (threadIdx.x == 0) ptx::barrier_arrive_expecting(barrier_, sizeof(shares));
    if (member < kBlocks) {
      Share own{};
#pragma unroll
      for (int i = 0; i < kCount; ++i) own.elements[i] = values[i];
      const u32 target = ptx::address_in_block(ptx::shared_address(&shares[blockIdx.z][team]), member);
#pragma unroll
      for (int i = 0; i < kVectors; ++i) {
        ptx::store_in_block(target + 16 * i, ptx::address_in_block(barrier_, member), own.vectors[i]);
      }
    }
    ptx::barrier_wait(barrier_, 0);
    barrier_ += 8;
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      const Share share = shares[block][team];
#pragma unroll
      for (int i = 0; i < kCount; ++i)
        values[i] = block == 0 ? share.elements[i] : combine(values[i], share.elements[i]);
    }
  }

 private:
  u32 barrier_;
};

#endif

}  // namespace snug
