// Hopper's attention with both products in 16 bits.
#pragma once

#include "attention_rings.cuh"

namespace snug {

/// A softmax that seldom looks for a tile's largest score. It weighs the tile under the peak so far, and goes back only
/// if the weights turn out too large for float16.
template <typename Config>
struct OptimisticSoftmax : RunningSoftmax<Config> {
  static constexpr int kScores = Config::kKeys / 2;
  using Weights = u32[kScores / 8][4];

  bool rising = true;  ///< A guess that the next tile will raise the peak.

  /// Returns whether there may be `corrections` for the earlier sums. `biased` is KeyBias::add_to's.
  SNUG_INLINE bool absorb(Weights& weights, float (&scores)[kScores], float (&corrections)[2], bool biased) {
    bool careful = rising || biased || !Config::kPlainScore;
    float factor = this->kToExponent;
    float totals[2];
    corrections[0] = corrections[1] = 1;
#pragma unroll 1
    for (;; careful = true) {
      if (careful) {
        rising = __any_sync(~0U, this->raise_peaks(scores, corrections));
        if (biased) {
#pragma unroll
          for (float& score : scores) score = __fmul_rn(score, this->kToExponent);
          factor = 1;
        }
      }
      weigh(weights, totals, scores, factor);
      if (__all_sync(~0U, totals[0] + totals[1] <= 0x1p15F) || careful) break;
    }
    this->sum[0] += totals[0];
    this->sum[1] += totals[1];
    return careful;
  }

 private:
  SNUG_INLINE void weigh(Weights& weights, float (&totals)[2], const float (&scores)[kScores], float factor) const {
#pragma unroll
    for (int step = 0; step < kScores / 8; ++step) {
      float part[8];
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const int row = i / 2 % 2;
        part[i] = this->weight(scores[8 * step + i], this->peak[row], factor);
        totals[row] = step == 0 && i == 2 * row ? part[i] : totals[row] + part[i];
      }
      pack_weights<Config::kOperand>(weights[step], part);
    }
  }
};

/// A consumer's part in a work item. It issues the products with one tile of K and the previous of V together, and with
/// kOverlap starts on the softmax while the second still runs.
template <typename Config>
struct HalfAttention {
  using Rings = AttentionRings<Config>;
  using Softmax = OptimisticSoftmax<Config>;
  using Weights = typename Softmax::Weights;

  static constexpr int kRowBytes = kSwizzledRowBytes;
  static constexpr int kKeys = Config::kKeys;
  static constexpr int kSums = 32 * Config::kPanels;

  static SNUG_INLINE void multiply_keys(float (&scores)[kKeys / 2], const Rings& rings, int consumer) {
    const u64 q = ptx::matrix_descriptor<kRowBytes>(rings.q.tile() + consumer * 64 * kRowBytes);
    const u64 k = ptx::matrix_descriptor<kRowBytes>(rings.k.tile());
    const auto at = [](u64 matrix, int rows, int step) {
      return ptx::advance_descriptor(matrix, (step / 4 * rows * kRowBytes + step % 4 * 32) / 16);
    };
    ptx::wgmma_fence();
#pragma unroll
    for (int step = 0; step < ptx::ceil_div(Config::kKeySize, 16); ++step) {
      Config::multiply_keys(scores, at(q, Rings::kRows, step), at(k, kKeys, step), step > 0);
    }
    ptx::wgmma_commit();
  }

  static SNUG_INLINE void multiply_values(float (&sums)[kSums], const Weights& weights, const Rings& rings,
                                          bool accumulate) {
    const u64 v = ptx::matrix_descriptor<kRowBytes>(rings.v.tile(), kKeys * kRowBytes);
    rings.v.acquire();
    ptx::wgmma_fence();
#pragma unroll
    for (int step = 0; step < kKeys / 16; ++step) {
      Config::multiply_values(sums, weights[step], ptx::advance_descriptor(v, step * kRowBytes),
                              accumulate || step > 0);
    }
    ptx::wgmma_commit();
  }

  template <typename Score, typename Bias, typename KeyEnd>
  SNUG_INLINE void attend(float (&sums)[kSums], const typename Rings::Item& item, AttentionSizes sizes, Rings& rings,
                          const Score& score, const Bias& bias, const KeyEnd& key_end) const {
    const int consumer = Rings::consumer();
    const WarpRows rows = Rings::rows_of(item, sizes, key_end);
    Softmax softmax;
    float scores[kKeys / 2];
    Weights weights;
    float corrections[2];
    rings.q.acquire();
    const u32 biased_tiles = rings.biased_tiles();

    // A light hook's loads wait in registers while the tensor cores work.
    constexpr bool kLoadsEarly = sizeof(typename Score::Loads) <= 4;
    ScoreTile<kKeys, Score> hook;
    const auto load_hook = [&](int first_key) SNUG_LAMBDA {
      if (first_key + kKeys > rows.common_end) {
        hook.template load<true>(score, item.batch, rows.own, first_key, sizes.keys);
      } else {
        hook.template load<false>(score, item.batch, rows.own, first_key, sizes.keys);
      }
    };
    const auto absorb = [&](Weights& result, int tile) SNUG_LAMBDA {
      const int first_key = tile * kKeys;
      ptx::pin_registers(scores);
      rings.k.release();
      bool biased = false;
      if ((biased_tiles & Rings::bit_of(tile)) != 0) {
        KeyBias<Config, kKeys, Bias> key_bias;
        key_bias.load(bias, item.batch, item.head, first_key, sizes.keys);
        biased = key_bias.add_to(scores, bias, item.batch, item.head, first_key, sizes.keys);
      }
      if constexpr (!kLoadsEarly) load_hook(first_key);
      if (first_key + kKeys > rows.common_end) {
        hook.template apply<true>(scores, score, item.batch, rows.own, first_key, sizes.keys);
      } else {
        hook.template apply<false>(scores, score, item.batch, rows.own, first_key, sizes.keys);
      }
      return softmax.absorb(result, scores, corrections, biased);
    };
    const auto finish_values = [&]() SNUG_LAMBDA {
      ptx::wgmma_wait<0>();
      ptx::pin_registers(sums);
      rings.v.release();
    };

    rings.k.acquire();
    multiply_keys(scores, rings, consumer);
    if constexpr (kLoadsEarly) load_hook(0);
    ptx::wgmma_wait<0>();
    absorb(weights, 0);
    if (item.tiles > 1) rings.k.acquire();
#pragma unroll 1
    for (int tile = 1; tile < item.tiles; ++tile) {
      if constexpr (Config::kTakeTurns) Rings::wait_for_turn();
      multiply_keys(scores, rings, consumer);
      multiply_values(sums, weights, rings, tile > 1);
      if constexpr (Config::kTakeTurns) Rings::pass_turn();
      if constexpr (kLoadsEarly) load_hook(tile * kKeys);
      bool corrects;
      if constexpr (Config::kOverlap) {
        Weights next;
        ptx::wgmma_wait<1>();
        corrects = absorb(next, tile);
        // Only a branch here keeps the assembler from moving the next wait ahead of the softmax that should hide it.
        if (tile + 1 < item.tiles) rings.k.acquire();
        finish_values();
#pragma unroll
        for (int i = 0; i < kKeys / 4; ++i) {
          asm volatile("mov.b32 %0, %1;" : "=r"(weights[i / 4][i % 4]) : "r"(next[i / 4][i % 4]));
        }
      } else {
        finish_values();
        corrects = absorb(weights, tile);
        if (tile + 1 < item.tiles) rings.k.acquire();
      }
      if (corrects && __any_sync(~0U, corrections[0] != 1 || corrections[1] != 1)) scale_rows(sums, corrections);
    }
    multiply_values(sums, weights, rings, item.tiles > 1);
    const float normalizers[2] = {Softmax::normalizer(softmax.total(0)), Softmax::normalizer(softmax.total(1))};
    finish_values();
    scale_rows(sums, normalizers);
  }
};

}  // namespace snug
