// Matrix products and convolutions on Hopper. A block's warps have three roles, joined by barriers in shared memory:
// loaders fill a ring of stages through TMA, consumer warpgroups multiply, and epilogue warps finish one tile while the
// consumers are on the next. Consumers and epilogue warps finish a block's last tile together.
//
// Beyond what product.cuh lists, the constants are:
//   kConsumers, kEpilogueWarps, kLoaders   consumers stack along M; a tile of under 64 rows leaves some of one unused
//   kClusterM, kClusterN    the blocks of a cluster take neighbouring tiles, and each loads a part of what they share.
//                           Or, with kSplit > 1, they take one tile and divide its K.
//   kPersistent             a block may get several tiles
//   kStreams                see Epilogue::finish()
//   kPatches                0, or how many patches of the input a convolution keeps. A tile is then a block of pixels,
//                           kPatchWidth wide, and all its taps read one patch of kPatchRows x kPatchColumns.
//   kStageTaps              with patches, a stage holds no A, but the weights of this many taps
//   kStagingOffset, kBarrierOffset   in shared memory. At 0, the staging overlays the stages.
//   kHalfStaging, kABatched, kBBatched
//   wgmma()                 see cuda/emit/wgmma_source.h
#pragma once

#include "product_wgmma_block.cuh"

namespace product {

/// The work of the one thread that loads A, B or both. A loader of early operands alone does not wait for the previous
/// kernel: it fills the ring at once, and calls what does not fit yet into L2.
template <bool kLoadsA, bool kLoadsB, typename P>
__device__ __forceinline__ void load_operands(const WgmmaBlock<P>& block, const TensorMap& a, const TensorMap& b) {
  using A = typename WgmmaBlock<P>::A;
  using B = typename WgmmaBlock<P>::B;
  constexpr bool kWaits = (kLoadsA && !P::kAEarly) || (kLoadsB && !P::kBEarly);
  constexpr bool kPrefetches = kLoadsB && !kWaits && P::kBAlongK && !P::kPersistent;
  constexpr int kPrefetchSteps = ceil_div(96 * 1024, P::kStageTaps * B::kBytes);
  const P& p = block.p;
  const int a_share = block.rank() / P::kClusterM % P::kClusterN;
  const int b_share = block.rank() % P::kClusterM;

  Ring<P::kStages> ring;
  Ring<greatest(P::kPatches, 1)> patches;
  block.for_each_job([&](const Job& job, bool) {
    const Tile& tile = job.tile;
    int corner[greatest(P::kRank, 1)];
    const int image = block.locate(tile.m + a_share * A::kShare, corner);
    const int n = tile.n + (P::kRank > 0 ? tile.g * p.sizes.n : 0);
    const auto plane_of = [&](int step) { return P::kRank == 0 && P::kBBatched ? tile.g : block.tap_of(step); };
    if constexpr (kWaits) wait_for_previous_kernel();

#pragma unroll 1
    for (int step = job.begin; step < job.end; ++step, ring.advance()) {
      if (kPrefetches && step == job.begin + P::kStages) {
        // The blocks above and below this one want the same weights, so they take turns.
        int ahead = step + tile.m / (P::kTileM * P::kClusterM);
#pragma unroll 1
        for (int i = 0; i < kPrefetchSteps && ahead < job.end; ++i, ahead += block.order.down) {
#pragma unroll
          for (int tap = 0; tap < P::kStageTaps; ++tap) {
            prefetch_box(b, block.k_of(ahead), n + b_share * B::kShare, plane_of(ahead) + tap);
          }
        }
      }
      const int k = block.k_of(step);
      const int tap = block.tap_of(step);
      const u32 stage = block.base + ring.stage * block.kStageBytes;
      const u32 full = block.full(ring.stage);
      const int a_bytes = P::kPatches == 0 ? A::kBytes : tap == 0 ? block.kPatchBytes : 0;
      barrier_wait(block.empty(ring.stage), ring.parity ^ 1);
      barrier_arrive_expecting(full, kLoadsA * a_bytes + kLoadsB * P::kStageTaps * B::kBytes);
      if constexpr (kLoadsA && P::kRank == 0) {
        A::load(stage, a, full, a_share, tile.m, k, P::kABatched ? tile.g : 0);
      } else if constexpr (kLoadsA && P::kPatches > 0) {
        // There are so many patches that the last stage to read this one has been released.
        if (tap == 0) {
          load_box(block.patch(patches.stage), a, full, tile.g * p.sizes.k + k, corner[1], corner[0], image);
          patches.advance();
        }
      } else if constexpr (kLoadsA) {
        unsigned short offset[P::kRank];
        p.window.tap_offset(tap, offset);
        load_pixels<P::kClusterN>(stage + a_share * A::kShare * A::kRowBytes, a, full, tile.g * p.sizes.k + k, image,
                                  corner, offset);
      }
#pragma unroll
      for (int i = 0; kLoadsB && i < P::kStageTaps; ++i) {
        B::load(stage + block.kASpace + i * B::kSpace, b, full, b_share, n, k, plane_of(step) + i);
      }
    }
  });

  // The block must outlive the other blocks' arrivals on its barriers.
  for (int i = 0; kLoadsA && block.kSharers > 1 && i < P::kStages; ++i, ring.advance()) {
    barrier_wait(block.empty(ring.stage), ring.parity ^ 1);
  }
}

/// The work of consumer and epilogue warps.
template <typename P>
class WgmmaWorker {
 public:
  __device__ __forceinline__ WgmmaWorker(const WgmmaBlock<P>& block, int warp) : block_(block), warp_(warp) {}

  __device__ __forceinline__ void run() {
    const bool consumer = P::kEpilogueWarps == 0 || warp_ < Block::kConsumerWarps;
    Job last_job;
    if constexpr (!P::kPersistent) {
      last_job = block_.job(blockIdx.x / Block::kCluster);
    } else if (consumer) {
      // Most consumers need not know where a tile lies, and working that out would keep the tensor cores waiting.
      last_job = block_.job(block_.for_each_job([&](const Job& job, bool last) {
        multiply(job);
        if (!last) parity_ ^= 1;
      }));
    } else {
      block_.for_each_job([&](const Job& job, bool last) {
        last_job = job;
        if (last) return;
        finish<P::kEpilogueWarps>(job.tile, threadIdx.x - Block::kConsumerWarps * 32, [] {});
        barrier_arrive(block_.staging_empty());
        parity_ ^= 1;
      });
    }
    finish<Block::kConsumerWarps + P::kEpilogueWarps>(last_job.tile, threadIdx.x, [&] {
      allow_next_kernel();
      if (!P::kPersistent && consumer) multiply(last_job);
    });
  }

 private:
  using Block = WgmmaBlock<P>;
  using A = typename Block::A;
  using B = typename Block::B;
  static constexpr int kSlabs = ceil_div(P::kTileM, 64 * P::kConsumers);  // Of 64 rows, for each consumer.
  /// A short ring cannot spare a stage until the next is under way, and other consumers keep the tensor cores busy.
  static constexpr bool kReleasesEarly = P::kPersistent && P::kConsumers > 1 && P::kStages == 3 && P::kTileN >= 128;
  /// From one group of eight rows to the next. In a patch, each group is a row of pixels.
  static constexpr int kGroupBytes = (P::kPatches > 0 ? P::kPatchColumns : 8) * P::kTileK * A::kElement;
  static constexpr int kSlabBytes = 8 * kGroupBytes;
  /// With split K, each block of the cluster finishes this many of the tile's rows.
  static constexpr int kOwnRows = round_up(ceil_div(P::kTileM, P::kSplit), 2);
  using Floats = FloatStaging<kOwnRows, P::kTileN, P::kSplit>;
  static constexpr Operand kHalf = P::kType == Operand::F16 ? Operand::F16 : Operand::BF16;
  using Halves = HalfStaging<P::kTileN, kHalf>;
  using Sum = typename P::Sum;
  using Sums = Sum[kSlabs][P::kTileN / 2];

  __device__ __forceinline__ void release(int stage) const {
    if constexpr (Block::kSharers == 1) {
      if (lane_index() == 0) barrier_arrive(block_.empty(stage));
    } else {
      if (lane_index() < Block::kSharers) barrier_arrive_in_block(block_.empty(stage), lane_index());
    }
  }

  /// How far A lies from the first stage or patch, for a tap of the present stage.
  __device__ __forceinline__ u32 a_offset(int tap) const {
    if constexpr (P::kPatches == 0) {
      return ring_.stage * Block::kStageBytes;
    } else {
      int offset[2];
      block_.p.window.tap_offset(tap, offset);
      return patches_.stage * Block::kPatchSpace + offset[0] * kGroupBytes + offset[1] * A::kRowBytes;
    }
  }

  __device__ __forceinline__ void accumulate(Sums& sums, int steps) {
    const u32 first = (P::kPatches > 0 ? block_.patch(0) : block_.base) + warp_ / 4 * kSlabs * kSlabBytes;
    const u64 a = P::kPatches > 0 ? matrix_descriptor<A::kRowBytes>(first, 16, kGroupBytes) : A::descriptor(first);
    const u64 b = B::descriptor(block_.base + Block::kASpace);
    int previous = 0;
    int step = 0;
    int tap = 0;
#pragma unroll 1
    do {
      const u32 stage = ring_.stage * (Block::kStageBytes / 16);
      u32 sources[P::kStageTaps];
#pragma unroll
      for (int i = 0; i < P::kStageTaps; ++i) sources[i] = a_offset(tap + i) / 16;
      barrier_wait(block_.full(ring_.stage), ring_.parity);
      wgmma_fence();
#pragma unroll
      for (int i = 0; i < P::kStageTaps; ++i) {
#pragma unroll
        for (int k = 0; k < P::kTileK * A::kElement / 32; ++k) {
#pragma unroll
          for (int slab = 0; slab < kSlabs; ++slab) {
            P::wgmma(sums[slab], advance_descriptor(a, sources[i] + (slab * kSlabBytes + k * A::kStepBytes) / 16),
                     advance_descriptor(b, stage + (i * B::kSpace + k * B::kStepBytes) / 16), i + k > 0 || step > 0);
          }
        }
      }
      wgmma_commit();
      wgmma_wait<kReleasesEarly ? 0 : 1>();
      if (kReleasesEarly || step > 0) release(kReleasesEarly ? ring_.stage : previous);
      previous = ring_.stage;
      ring_.advance();
      if (P::kPatches > 0 && (tap += P::kStageTaps) == block_.p.window.taps()) {
        tap = 0;
        patches_.advance();
      }
    } while (++step < steps);
    wgmma_wait<0>();
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab) pin_registers(sums[slab]);
    if constexpr (!kReleasesEarly) release(previous);
  }

  __device__ __forceinline__ void multiply(const Job& job) {
    Sums sums;
    if ((P::kSplit == 1 && !P::kSkipsTaps) || job.end > job.begin) {
      accumulate(sums, job.end - job.begin);
    } else {
#pragma unroll
      for (int i = 0; i < kSlabs * P::kTileN / 2; ++i) sums[i / (P::kTileN / 2)][i % (P::kTileN / 2)] = 0;
    }

    if constexpr (Block::kOverlaid && P::kSplit > 1) {
      if (lane_index() < P::kSplit) barrier_arrive_in_block(block_.staging_empty(), lane_index());
      barrier_wait(block_.staging_empty(), 0);
    } else if constexpr (Block::kOverlaid) {
      named_barrier_sync(1, Block::kConsumerWarps * 32);
    } else if constexpr (P::kPersistent) {
      barrier_wait(block_.staging_empty(), parity_ ^ 1);
    }
    const int rows = P::kPersistent ? P::kTileM : block_.rows_of(job.tile);
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab) {
      stage_sums(sums[slab], (warp_ / 4 * kSlabs + slab) * 64 + warp_ % 4 * 16, rows);
    }
    barrier_arrive(block_.staging_full());
  }

  /// Hands a warp's 16 rows, from `top`, to the epilogue: with split K, that of the block that owns each row.
  __device__ __forceinline__ void stage_sums(const Sum (&sums)[P::kTileN / 2], int top, int rows) const {
    const u32 lane = lane_index();
    if constexpr (P::kHalfStaging) {
      if (top >= rows) return;
      const u32 target = block_.base + P::kStagingOffset + (top + lane % 16) * Halves::kPitch + lane / 16 * 16;
#pragma unroll
      for (int group = 0; group < P::kTileN / 16; ++group) {
        const auto pair = [&](int i) { return pack<kHalf>(sums[8 * group + 2 * i], sums[8 * group + 2 * i + 1]); };
        store_matrices(target + 32 * group, pair(0), pair(1), pair(2), pair(3));
      }
    } else {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const u32 row = top + 8 * half + lane / 4;
        if (static_cast<int>(row) >= rows) continue;
        const u32 slice = P::kSplit > 1 ? block_.rank() : 0;
        const u32 owner = P::kSplit > 1 ? row / kOwnRows : 0;
        const auto for_each_group = [&](auto store) {
#pragma unroll
          for (int group = 0; group < P::kTileN / 16; ++group) {
            store(P::kStagingOffset + slice * Floats::kSliceBytes + Floats::offset(row % kOwnRows, group, lane % 4),
                  Floats::row_of(&sums[8 * group], half));
          }
        };
        if (owner == slice) {
          for_each_group([&](u32 offset, float4 value) { *reinterpret_cast<float4*>(block_.shared + offset) = value; });
        } else {
          const u32 base = address_in_block(block_.base, owner);
          const u32 barrier = address_in_block(block_.staging_full(), owner);
          for_each_group([&](u32 offset, float4 value) { store_in_block(base + offset, barrier, value); });
        }
      }
    }
  }

  /// Runs the epilogue as one thread of kWarps warps, and calls `meanwhile` while its first loads are in flight.
  template <int kWarps, typename Meanwhile>
  __device__ __forceinline__ void finish(const Tile& tile, int thread, Meanwhile meanwhile) const {
    const int top = P::kSplit > 1 ? block_.rank() * kOwnRows : 0;
    const int count = greatest(least(block_.rows_of(tile) - top, kOwnRows), 0);
    if (P::kSplit > 1 && thread == 0) {
      barrier_arrive_expecting(block_.staging_full(), count * P::kTileN * 4 * (P::kSplit - 1));
    }
    using Staging = Either<P::kHalfStaging, Halves, Floats>;
    using Rows = Either<(P::kPatches > 0), PatchRows<P::kTileM>, PlainRows>;
    const Rows rows(block_.p.window, tile.m, top, count);
    Epilogue<P, Staging, Rows, kOwnRows, kWarps * 32> epilogue(block_.p, tile, rows, thread);
    epilogue.load_constants();
    wait_for_previous_kernel();
    epilogue.load();
    __syncwarp();
    meanwhile();
    barrier_wait(block_.staging_full(), parity_);
    epilogue.template finish<P::kStreams && kWarps == P::kEpilogueWarps>(block_.shared + P::kStagingOffset);
  }

  const Block& block_;
  int warp_;
  Ring<P::kStages> ring_;
  Ring<greatest(P::kPatches, 1)> patches_;
  int parity_ = 0;  ///< Of the staging's barriers, for the present tile.
};

/// `prefetch` is for the next kernel's weights. It comes after the block's own loads, which would queue behind it.
template <typename Constants, typename Hook, typename Prefetch>
__device__ __forceinline__ void run_wgmma(const Sizes& sizes, const Window<Constants::kRank>& window, const Hook& hook,
                                          const TensorMap& a, const TensorMap& b, const Prefetch& prefetch) {
  extern __shared__ __align__(1024) char wgmma_shared[];
  using P = Problem<Constants, Hook>;
  const P p{{}, sizes, window, hook};
  const WgmmaBlock<P> block{p, wgmma_shared};
  constexpr int kFirstLoader = 4 * P::kConsumers + P::kEpilogueWarps;

  const int warp = warp_index();
  if (warp == kFirstLoader && elect_one()) {
    prefetch_map(a);
    prefetch_map(b);
    block.init_barriers();
  }
  __syncthreads();
  if constexpr (WgmmaBlock<P>::kCluster > 1) cluster_sync_after_init();

  if (warp < kFirstLoader) {
    WgmmaWorker<P>(block, warp).run();
  } else if (warp == kFirstLoader) {
    if (elect_one()) {
      load_operands<true, P::kLoaders == 1>(block, a, b);
      prefetch.request();
    }
  } else if constexpr (P::kLoaders == 2) {
    if (elect_one()) load_operands<false, true>(block, a, b);
  }
}

}  // namespace product
