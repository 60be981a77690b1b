// A matrix product of a few rows, whose weights generated code supplies: it unpacks quantised ones in registers, so
// that they cross memory only in their packed form. A block takes 8 rows of 16 columns, and its warps divide K. The
// weights are the first operand of mma.sync, which sums in any order, so each lane takes a contiguous run of K.
//
// The constants are kType, kWarps, and kDepth: how many runs of each of its two columns a lane loads at once.
#pragma once

#include "product.cuh"

namespace product {

constexpr int kThinRows = 8;
constexpr int kThinColumns = 16;

/// One lane's sums. `weights` is a hook over (n, k) whose result is a weight, and whose width divides k.
/// All that it loads may be read before the previous kernel has ended.
template <typename Constants, typename Weights>
class ThinLane {
 public:
  __device__ __forceinline__ ThinLane(const Sizes& sizes, const Weights& weights, int column)
      : sizes_(sizes),
        weights_(weights),
        columns_{least(column, sizes.n - 1), least(column + 8, sizes.n - 1)},
        first_(warp_index() * 4 * kRun) {}

  __device__ __forceinline__ void load_weights() {
#pragma unroll
    for (int i = 0; i < 2 * Constants::kDepth; ++i) {
      const int k = least(k_of(i / 2), sizes_.k - kRun);
      weights_.load_constants(loads_[i], columns_[i % 2], k);
      weights_.load(loads_[i], columns_[i % 2], k);
    }
  }

  /// Call load_weights() first. `row` is the lane's row of A.
  __device__ __forceinline__ void multiply(const char* row) {
#pragma unroll 1
    while (true) {
      uint4 inputs[Constants::kDepth][kVectors];
#pragma unroll
      for (int i = 0; i < Constants::kDepth * kVectors; ++i) {
        const int k = k_of(i / kVectors);
        const uint4* run = reinterpret_cast<const uint4*>(row + k * bytes_of(kType));
        inputs[i / kVectors][i % kVectors] = k < sizes_.k ? run[i % kVectors] : uint4{};
      }
#pragma unroll
      for (int i = 0; i < Constants::kDepth; ++i) multiply_run(i, inputs[i]);
      first_ += Constants::kDepth * kStride;
      if (sizes_.k <= Constants::kDepth * kStride || first_ >= sizes_.k) return;
      load_weights();
    }
  }

  float sums[4] = {};

 private:
  static constexpr Operand kType = Constants::kType;
  static constexpr int kRun = Weights::kWidth;
  static constexpr int kVectors = kRun * bytes_of(kType) / 16;
  static constexpr int kStride = Constants::kWarps * 4 * kRun;

  __device__ __forceinline__ int k_of(int run) const { return first_ + run * kStride + lane_index() % 4 * kRun; }

  static __device__ __forceinline__ u32 rounded(u32 word) {
    return kType == Operand::TF32 ? round_to_tf32(word) : word;
  }
  static __device__ __forceinline__ u32 word_of(const float* values, int i) {
    if constexpr (kType == Operand::TF32) return round_to_tf32(__float_as_uint(values[i]));
    if constexpr (kType != Operand::TF32) return pack<kType>(values[2 * i], values[2 * i + 1]);
  }

  __device__ __forceinline__ void multiply_run(int run, const uint4 (&inputs)[kVectors]) {
    float values[2][kRun];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      weights_.finish(loads_[2 * run + i], values[i], columns_[i], least(k_of(run), sizes_.k - kRun));
    }
#pragma unroll
    for (int i = 0; i < 2 * kVectors; ++i) {
      const u32 a[4] = {word_of(values[0], 2 * i), word_of(values[1], 2 * i), word_of(values[0], 2 * i + 1),
                        word_of(values[1], 2 * i + 1)};
      const uint4& b = inputs[i / 2];
      mma<kType>(sums, a, rounded(i % 2 == 0 ? b.x : b.z), rounded(i % 2 == 0 ? b.y : b.w));
    }
  }

  const Sizes& sizes_;
  const Weights& weights_;
  int columns_[2];
  int first_;  ///< The warp's first k in the present batch.
  typename Weights::Loads loads_[2 * Constants::kDepth];
};

/// A's rows lie `pitch` bytes apart. The epilogue has a width of 1.
template <typename Constants, typename Weights, typename Hook>
__device__ __forceinline__ void run_thin(const Sizes& sizes, const Weights& weights, const Hook& epilogue,
                                         const void* a, long long pitch) {
  constexpr int kResults = kThinRows * kThinColumns;
  static_assert(Constants::kWarps * 32 >= kResults);
  __shared__ float parts[Constants::kWarps][kResults];
  const u32 down = ceil_div(sizes.m, kThinRows);
  const int top = blockIdx.x % down * kThinRows;
  const int left = blockIdx.x / down * kThinColumns;
  const int m = top + threadIdx.x / kThinColumns;
  const int n = left + threadIdx.x % kThinColumns;
  const bool finishes = threadIdx.x < kResults && m < sizes.m && n < sizes.n;
  const int lane = lane_index();

  ThinLane<Constants, Weights> work(sizes, weights, left + lane / 4);
  typename Hook::Loads loads;
  work.load_weights();
  if (finishes) epilogue.load_constants(loads, 0, m, n);
  wait_for_previous_kernel();
  allow_next_kernel();
  if (finishes) epilogue.load(loads, 0, m, n);
  work.multiply(static_cast<const char*>(a) + least(top + lane / 4, sizes.m - 1) * pitch);

#pragma unroll
  for (int i = 0; i < 4; ++i) {
    parts[threadIdx.x / 32][(lane % 4 * 2 + i % 2) * kThinColumns + lane / 4 + i / 2 * 8] = work.sums[i];
  }
  __syncthreads();
  if (!finishes) return;
  float sum = 0;
#pragma unroll
  for (int warp = 0; warp < Constants::kWarps; ++warp) sum += parts[warp][threadIdx.x];
  epilogue.finish(loads, &sum, 0, m, n);
}

}  // namespace product
