// The layout and the schedule of one block of product_wgmma.cuh.
#pragma once

#include "product.cuh"
#include "ptx_sm90.cuh"

namespace product {

/// One operand's part of a stage: kExtent rows of A or columns of B, which kSharers blocks load together.
template <typename P, int kExtent, bool kAlongK, int kSharers>
struct StagedOperand {
  static constexpr int kElement = bytes_of(P::kType);
  static constexpr int kBytes = kExtent * P::kTileK * kElement;
  static constexpr int kSpace = round_up(kBytes, 1024);
  /// An operand that is contiguous along M or N comes in panels of this width.
  static constexpr int kPanel = kExtent % 64 == 0 ? 64 : kExtent % 32 == 0 ? 32 : 16;
  static constexpr int kRowBytes = (kAlongK ? P::kTileK : kPanel) * kElement;
  static constexpr int kPanelBytes = P::kTileK * kRowBytes;
  /// From one wgmma's operand to the next along K.
  static constexpr int kStepBytes = kAlongK ? 32 : 16 * kRowBytes;
  static constexpr int kShare = (kAlongK ? kExtent : P::kTileK) / kSharers;

  static __device__ __forceinline__ u64 descriptor(u32 address) {
    return matrix_descriptor<kRowBytes>(address, kAlongK ? 16 : kPanelBytes);
  }

  /// Loads share number `share` of the box at (`first` along M or N, k, z).
  static __device__ __forceinline__ void load(u32 target, const TensorMap& map, u32 barrier, int share, int first,
                                              int k, int z) {
    target += share * kShare * kRowBytes;
    if constexpr (kAlongK) {
      load_box<kSharers>(target, map, barrier, k, first + share * kShare, z);
    } else {
#pragma unroll
      for (int i = 0; i < kExtent / kPanel; ++i) {
        load_box<kSharers>(target + i * kPanelBytes, map, barrier, first + i * kPanel, k + share * kShare, z);
      }
    }
  }
};

constexpr int kPatchWidth = 8;

/// With patches, Sizes::m counts the pixels of whole tiles. This is the first output pixel of the tile that starts at
/// `m`.
template <int kTileM>
struct PatchPlace {
  static constexpr int kHeight = kTileM / kPatchWidth;
  int image, y, x;

  __device__ __forceinline__ PatchPlace(const Window<2>& window, u32 m) {
    const u32 down = ceil_div(window.axes[0].output, kHeight);
    const u32 across = ceil_div(window.axes[1].output, kPatchWidth);
    x = m / kTileM % across * kPatchWidth;
    y = m / kTileM / across % down * kHeight;
    image = m / kTileM / across / down;
  }
};

/// As PlainRows, for a block of pixels that may reach over the image's edges.
template <int kTileM>
class PatchRows {
 public:
  __device__ __forceinline__ PatchRows(const Window<2>& window, int m, int top, int staged)
      : count(staged), top_(top), pitch_(window.axes[1].output) {
    const PatchPlace<kTileM> place(window, m);
    first_ = (place.image * window.axes[0].output + place.y) * pitch_ + place.x;
    width_ = pitch_ - place.x;
    count = least(count, (window.axes[0].output - place.y) * kPatchWidth - top);
  }

  __device__ __forceinline__ bool has(int row) const { return row < count && x_of(row) < width_; }
  __device__ __forceinline__ int operator[](int row) const {
    return first_ + static_cast<u32>(top_ + least(row, count - 1)) / kPatchWidth * pitch_ +
           least(x_of(row), width_ - 1);
  }

  int count;

 private:
  __device__ __forceinline__ int x_of(u32 row) const { return (top_ + row) % kPatchWidth; }

  int top_, pitch_, first_, width_;
};

/// A tile and the steps along K that a block takes for it. Steps go through k for each tap in turn, or with
/// patches through the taps for each kTileK of k.
struct Job {
  Tile tile;
  int begin, end;
};

/// What all the warps of a block know: its jobs, and where things lie in shared memory.
template <typename P>
struct WgmmaBlock {
  static constexpr int kSharers = P::kClusterM * P::kClusterN;
  static constexpr int kCluster = kSharers * P::kSplit;
  static constexpr int kConsumerWarps = 4 * P::kConsumers;
  static constexpr bool kOverlaid = P::kStagingOffset == 0;
  static_assert(kSharers == 1 || P::kSplit == 1);
  static_assert(!P::kPersistent || (P::kSplit == 1 && !kOverlaid));

  using A = StagedOperand<P, P::kTileM, P::kAAlongK, P::kClusterN>;
  using B = StagedOperand<P, P::kTileN, P::kBAlongK, P::kClusterM>;
  static constexpr int kASpace = P::kPatches > 0 ? 0 : A::kSpace;
  static constexpr int kStageBytes = kASpace + P::kStageTaps * B::kSpace;
  static constexpr int kPatchBytes = P::kPatchRows * P::kPatchColumns * A::kRowBytes;
  static constexpr int kPatchSpace = round_up(kPatchBytes, 1024);

  const P& p;
  char* shared;
  u32 base = shared_address(shared);
  TileOrder<P::kTileM * P::kClusterM, P::kTileN * P::kClusterN> order{p.sizes};

  __device__ __forceinline__ u32 full(int stage) const { return base + P::kBarrierOffset + 8 * stage; }
  __device__ __forceinline__ u32 empty(int stage) const { return full(P::kStages + stage); }
  __device__ __forceinline__ u32 staging_full() const { return full(2 * P::kStages); }
  __device__ __forceinline__ u32 staging_empty() const { return full(2 * P::kStages + 1); }
  __device__ __forceinline__ u32 patch(int slot) const { return base + P::kStages * kStageBytes + slot * kPatchSpace; }
  __device__ __forceinline__ u32 rank() const { return blockIdx.x % kCluster; }
  __device__ __forceinline__ u32 steps_a_tap() const { return ceil_div(p.sizes.k, P::kTileK); }
  __device__ __forceinline__ u32 steps_a_patch() const { return P::kPatches > 0 ? p.window.taps() / P::kStageTaps : 1; }
  __device__ __forceinline__ int rows_of(const Tile& tile) const { return least(P::kTileM, p.sizes.m - tile.m); }

  __device__ __forceinline__ int tap_of(u32 step) const {
    return P::kPatches > 0 ? step % steps_a_patch() * P::kStageTaps : P::kRank > 0 ? step / steps_a_tap() : 0;
  }
  __device__ __forceinline__ int k_of(u32 step) const {
    return (P::kPatches > 0 ? step / steps_a_patch() : step - tap_of(step) * steps_a_tap()) * P::kTileK;
  }

  /// As Window::locate().
  __device__ __forceinline__ int locate(int m, int (&corner)[greatest(P::kRank, 1)]) const {
    if constexpr (P::kPatches == 0) {
      return p.window.locate(m, corner);
    } else {
      const PatchPlace<P::kTileM> place(p.window, m);
      corner[0] = place.y - p.window.axes[0].pad;
      corner[1] = place.x - p.window.axes[1].pad;
      return place.image;
    }
  }

  __device__ __forceinline__ void init_barriers() const {
#pragma unroll
    for (int stage = 0; stage < P::kStages; ++stage) {
      barrier_init(full(stage), P::kLoaders);
      barrier_init(empty(stage), kConsumerWarps * kSharers);
    }
    barrier_init(staging_full(), kConsumerWarps * 32 + (P::kSplit > 1 ? 1 : 0));
    barrier_init(staging_empty(), P::kPersistent ? P::kEpilogueWarps * 32 : kConsumerWarps * P::kSplit);
    barrier_init_fence();
  }

  __device__ __forceinline__ Job job(u32 index) const {
    Job job{order[index], 0, static_cast<int>(steps_a_tap()) * p.window.taps() / P::kStageTaps};
    if constexpr (P::kSkipsTaps) {
      p.window.skip_padding(job.tile.m, least(job.tile.m + P::kTileM * P::kClusterM, p.sizes.m), job.begin, job.end);
    }
    if constexpr (P::kSplit > 1) {
      const u32 parts = (job.end - job.begin) / steps_a_patch();
      job.end = job.begin + parts * (rank() + 1) / P::kSplit * steps_a_patch();
      job.begin += parts * rank() / P::kSplit * steps_a_patch();
    }
    job.tile.m += rank() % P::kClusterM * P::kTileM;
    job.tile.n += rank() / P::kClusterM % P::kClusterN * P::kTileN;
    return job;
  }

  /// Calls visit(job, is_last) for each of this block's jobs, of which there is at least one. Returns the last's index.
  template <typename Visit>
  __device__ __forceinline__ u32 for_each_job(Visit visit) const {
    u32 index = blockIdx.x / kCluster;
#pragma unroll 1
    while (true) {
      const u32 next = index + gridDim.x / kCluster;
      const bool last = !P::kPersistent || next >= order.count;
      visit(job(index), last);
      if (last) return index;
      index = next;
    }
  }
};

}  // namespace product
