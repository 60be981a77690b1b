// What the attention kernels share: the running softmax over a warp's 16 rows, in the layout of a tensor core's sums.
#pragma once

#include "scalar.cuh"

namespace snug {

struct AttentionSizes {
  int batch;
  int key_heads;
  int group;  ///< Query heads for each key head.
  int queries;
  int keys;
};

template <typename T>
struct HeadTensor {
  const T* data;
  i64 batch_stride;
  i64 head_stride;
  i64 row_stride;

  SNUG_INLINE const T* row(int batch, int head, int row) const {
    return data + batch * batch_stride + head * head_stride + row * row_stride;
  }
};

/// One of the two rows in which a lane holds columns.
struct QueryRow {
  int head;
  int query;
  int key_end;
};

SNUG_INLINE float minus_infinity() { return __uint_as_float(0xff800000U); }

/// The largest score in one of a lane's two rows, over the four lanes that share it.
template <int kCount>
SNUG_INLINE float row_peak(const float (&scores)[kCount], int row) {
  float peaks[2] = {scores[2 * row], scores[2 * row + 1]};
#pragma unroll
  for (int i = 2; i < kCount / 2; ++i) peaks[i % 2] = fmaxf(peaks[i % 2], scores[i / 2 * 4 + 2 * row + i % 2]);
  float peak = fmaxf(peaks[0], peaks[1]);
  peak = fmaxf(peak, __shfl_xor_sync(~0U, peak, 1));
  return fmaxf(peak, __shfl_xor_sync(~0U, peak, 2));
}

/// Config::kScale is positive. With Config::kPlainScore, the hook does nothing: the score only scales, and with
/// Config::kKeyBias adds a KeyBias.
template <typename Config>
struct RunningSoftmax {
  static constexpr float kToExponent = Config::kScale * 1.44269504F;
  /// The peak stays while no weight passes 2 to this power, so that earlier sums seldom need a correction.
  static constexpr float kSlack = 6;

  float peak[2] = {minus_infinity(), minus_infinity()};
  float sum[2] = {0, 0};  ///< Of this lane's columns, until total().

  /// The weight of `score` in a row whose largest is `peak`. A plain score still lacks the factor `to_exponent`.
  static SNUG_INLINE float weight(float score, float peak, float to_exponent = kToExponent) {
    peak = peak == minus_infinity() ? 0 : peak;
    // Fusing saves an instruction, but a mask of -1e9 would swamp its rounding.
    if constexpr (Config::kPlainScore) return rough::exp2(fmaf(score, to_exponent, -__fmul_rn(peak, kToExponent)));
    return rough::exp2(__fsub_rn(score, peak) * kToExponent);
  }

  /// What weights that were made under peak `from` must be multiplied by under peak `to`.
  static SNUG_INLINE float correction(float from, float to) {
    if (to == minus_infinity()) return 0;
    if constexpr (Config::kPlainScore) return rough::exp2(__fmul_rn(from, kToExponent) - __fmul_rn(to, kToExponent));
    return rough::exp2((from - to) * kToExponent);
  }

  /// Takes in the scores' peaks, and gives the correction for each row's earlier sums. Returns whether a row outgrew
  /// its peak, or still has none.
  template <int kCount>
  SNUG_INLINE bool raise_peaks(const float (&scores)[kCount], float (&corrections)[2]) {
    bool unsettled = false;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      float next = fmaxf(row_peak(scores, row), peak[row]);
      if ((next - peak[row]) * kToExponent <= kSlack) next = peak[row];
      unsettled = unsettled || (next != peak[row]) == (peak[row] > minus_infinity());
      corrections[row] = correction(peak[row], next);
      peak[row] = next;
      sum[row] *= corrections[row];
    }
    return unsettled;
  }

  /// Turns scores into weights, and gives the correction for each row's earlier sums. `biased` is KeyBias::add_to's.
  template <int kCount>
  SNUG_INLINE void absorb(float (&scores)[kCount], float (&corrections)[2], bool biased) {
    raise_peaks(scores, corrections);
    if (biased) {
#pragma unroll
      for (float& score : scores) score = __fmul_rn(score, kToExponent);
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      scores[i] = weight(scores[i], peak[i / 2 % 2], biased ? 1 : kToExponent);
      sum[i / 2 % 2] += scores[i];
    }
  }

  SNUG_INLINE float total(int row) const {
    const float pair = sum[row] + __shfl_xor_sync(~0U, sum[row], 1);
    return pair + __shfl_xor_sync(~0U, pair, 2);
  }

  static SNUG_INLINE float normalizer(float total) {
    return Config::kZeroEmptyRows && total == 0 ? 0 : rough::reciprocal(total);
  }
};

template <int kCount>
SNUG_INLINE void scale_rows(float (&sums)[kCount], const float (&factors)[2]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) sums[i] *= factors[i / 2 % 2];
}

/// The score hook over a warp's kKeys keys from `first_key`. Only a tile at an edge (kEdge) may pass a row's last key.
template <int kKeys, typename Score>
struct ScoreTile {
  typename Score::Loads loads[kKeys / 4];

  template <bool kEdge, typename Visit>
  static SNUG_INLINE void for_each_pair(const QueryRow (&rows)[2], int first_key, int keys, Visit visit) {
#pragma unroll
    for (int pair = 0; pair < kKeys / 4; ++pair) {
      const int key = first_key + pair / 2 * 8 + ptx::lane_index() % 4 * 2;
      visit(pair, rows[pair % 2], key, kEdge && key >= keys ? 0 : key);
    }
  }

  template <bool kEdge>
  SNUG_INLINE void load(const Score& score, int batch, const QueryRow (&rows)[2], int first_key, int keys) {
    for_each_pair<kEdge>(rows, first_key, keys, [&](int pair, const QueryRow& row, int, int safe_key) SNUG_LAMBDA {
      score.load_constants(loads[pair], batch, row.head, row.query, safe_key);
      score.load(loads[pair], batch, row.head, row.query, safe_key);
    });
  }

  template <bool kEdge>
  SNUG_INLINE void apply(float (&products)[kKeys / 2], const Score& score, int batch, const QueryRow (&rows)[2],
                         int first_key, int keys) const {
    for_each_pair<kEdge>(rows, first_key, keys, [&](int pair, const QueryRow& row, int key, int safe_key) SNUG_LAMBDA {
      score.finish(loads[pair], products + 2 * pair, batch, row.head, row.query, safe_key);
      if (kEdge && key >= row.key_end) products[2 * pair] = minus_infinity();
      if (kEdge && key + 1 >= row.key_end) products[2 * pair + 1] = minus_infinity();
    });
  }
};

/// What a padding mask adds to all the scores of a key, for a warp's kKeys keys. Each lane evaluates the hook for a few
/// of them, and a tile with no masked key costs nothing more.
template <typename Config, int kKeys, typename Bias>
class KeyBias {
 public:
  static constexpr int kPerLane = ptx::ceil_div(kKeys, 32);

  SNUG_INLINE void load(const Bias& bias, int batch, int head, int first_key, int keys) {
    for_each_key(first_key, keys, [&](int i, int key) SNUG_LAMBDA {
      bias.load_constants(loads_[i], batch, head, 0, key);
      bias.load(loads_[i], batch, head, 0, key);
    });
  }

  /// Gives this lane's share, and says whether any in the warp is not zero.
  SNUG_INLINE bool evaluate(float (&values)[kPerLane], const Bias& bias, int batch, int head, int first_key,
                            int keys) const {
    bool any = false;
    for_each_key(first_key, keys, [&](int i, int key) SNUG_LAMBDA {
      bias.finish(loads_[i], values + i, batch, head, 0, key);
      any = any || values[i] != 0;
    });
    return Config::kKeyBias && __any_sync(~0U, any);
  }

  /// Adds it, in the products' units, and says whether any was not zero.
  SNUG_INLINE bool add_to(float (&products)[kKeys / 2], const Bias& bias, int batch, int head, int first_key,
                          int keys) const {
    float values[kPerLane];
    if (!evaluate(values, bias, batch, head, first_key, keys)) return false;
#pragma unroll
    for (float& value : values) {
      // A finite mask stays finite, so that a row of nothing else weighs its keys alike.
      constexpr float kLeast = -1e38F / (Config::kScale > 1 ? Config::kScale : 1);
      if (value > minus_infinity()) value = fmaxf(value * (1 / Config::kScale), kLeast);
    }
#pragma unroll
    for (int i = 0; i < kKeys / 4; ++i) {
      const float value = __shfl_sync(~0U, values[i / 8], i / 2 % 4 * 8 + ptx::lane_index() % 4 * 2 + i % 2);
      products[i / 2 * 4 + i % 2] += value;
      products[i / 2 * 4 + i % 2 + 2] += value;
    }
    return true;
  }

 private:
  template <typename Visit>
  static SNUG_INLINE void for_each_key(int first_key, int keys, Visit visit) {
#pragma unroll
    for (int i = 0; Config::kKeyBias && i < kPerLane; ++i) {
      visit(i, min(first_key + min(32 * i + ptx::lane_index(), kKeys - 1), keys - 1));
    }
  }

  typename Bias::Loads loads_[kPerLane];
};

/// Weights as the left operand of the product with 16 rows of V.
template <ptx::Operand kType>
SNUG_INLINE void pack_weights(u32 (&operand)[4], const float* weights) {
#pragma unroll
  for (int i = 0; i < 4; ++i) operand[i] = ptx::pack<kType>(weights[2 * i], weights[2 * i + 1]);
}

}  // namespace snug
