// Joined groups and widened windows have gaps in their weights: zeros for terms that the model does not have. An
// infinity or NaN in the input would cross a gap, since it gives NaN even times zero. So gaps are -0, the model's own
// zeros are +0, and a sum that comes out as NaN is added up again without the gaps.
#pragma once

#include "product.cuh"

namespace product {

/// Wraps the epilogue of a convolution.
template <typename Constants, typename Hook>
struct GapMender {
  using Loads = typename Hook::Loads;
  static constexpr int kWidth = Hook::kWidth;
  static constexpr int kRank = Constants::kRank;

  Sizes sizes;
  Window<kRank> window;
  Hook hook;
  Strided a, b;

  __device__ __forceinline__ void load_constants(Loads& loads, int g, int m, int n) const {
    hook.load_constants(loads, g, m, n);
  }
  __device__ __forceinline__ void load(Loads& loads, int g, int m, int n) const { hook.load(loads, g, m, n); }

  __device__ __forceinline__ void finish(const Loads& loads, float* sums, int g, int m, int n) const {
    bool suspect = false;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) suspect |= sums[i] != sums[i];
    if (__builtin_expect(suspect, false)) {
#pragma unroll 1
      for (int column = 0; column < kWidth; ++column) {
        const float sum = plain_sum(m, n + column);
        // A variable index would move the sums to local memory.
#pragma unroll
        for (int i = 0; i < kWidth; ++i) sums[i] = i == column && sums[i] != sums[i] ? sum : sums[i];
      }
    }
    hook.finish(loads, sums, g, m, n);
  }

 private:
  static __device__ __forceinline__ float element(const Strided& from, long long index) {
    if constexpr (bytes_of(Constants::kType) == 4) {
      return static_cast<const float*>(from.data)[index];
    } else {
      return unpack<Constants::kType>(static_cast<const unsigned short*>(from.data)[index], 0);
    }
  }

  __device__ __forceinline__ float plain_sum(int m, int n) const {
    constexpr u32 kGap = 0x80000000;
    float sum = 0;
#pragma unroll 1
    for (u32 term = 0; term < window.taps() * sizes.k; ++term) {
      const int k = term % sizes.k;
      int corner[kRank], offset[kRank];
      long long from_a = window.locate(m, corner) * a.line + n / sizes.n * a.group + k;
      long long from_b = n * b.line + k * b.k;
      window.tap_offset(term / sizes.k, offset);
      bool inside = true;
#pragma unroll
      for (int axis = 0; axis < kRank; ++axis) {
        inside &= static_cast<u32>(corner[axis] + offset[axis]) < window.axes[axis].input;
        from_a += (corner[axis] + offset[axis]) * a.spatial[axis];
        from_b += offset[axis] / window.axes[axis].dilation * b.spatial[axis];
      }
      const float weight = element(b, from_b);
      if (__float_as_uint(weight) != kGap) sum = fmaf(inside ? element(a, from_a) : 0, weight, sum);
    }
    return sum;
  }
};

}  // namespace product
