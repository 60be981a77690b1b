// Hopper's attention with both products in E4M3. Keys and values are quantised ahead of it, with a scale for each tile,
// and queries inside it, with a scale for each row.
#pragma once

#include "attention_rings.cuh"

namespace snug {

/// If the range is not finite, neither is the scale.
SNUG_INLINE float e4m3_scale(float range) { return max_or_nan(range, 1e-12F) * (1 / 448.0F); }

/// The larger magnitude, or NaN, in each half of two pairs of 16-bit floats.
SNUG_INLINE u32 larger_magnitudes(u32 magnitudes, u32 pair) { return __vmaxu2(magnitudes, pair & 0x7fff7fffU); }

template <ptx::Operand kType>
SNUG_INLINE float larger_half(u32 magnitudes) {
  return ptx::unpack<kType>(max(magnitudes & 0xffffU, magnitudes >> 16), 0);
}

/// A block of 128 threads takes one tile of one head: of K if blockIdx.y is 0, else of V. Keys from `keys` on count as
/// zeros. V is transposed, with the keys in the order in which a lane holds their weights, and gains rows of ones.
template <typename Config>
SNUG_INLINE void quantise_tiles(HeadTensor<typename Config::Element> k, HeadTensor<typename Config::Element> v,
                                int key_heads, int keys, u8* key_codes, u8* value_codes, float* scales) {
  constexpr int kRuns = 16;  // Each is eight columns of one key.
  const bool is_value = blockIdx.y == 1;
  const u32 tiles = ptx::ceil_div(keys, kFp8TileSide);
  const u32 position = blockIdx.x;
  const int first_key = is_value ? threadIdx.x % 8 * kRuns : threadIdx.x / 16 * kRuns;
  const int column = is_value ? threadIdx.x / 8 * 8 : threadIdx.x % 16 * 8;
  const int key = position % tiles * kFp8TileSide + first_key;
  const auto tensor = is_value ? v : k;
  const auto* const source = tensor.row(position / tiles / key_heads, position / tiles % key_heads, key) + column;
  const bool has_column = column < (is_value ? Config::kValueSize : Config::kKeySize);
  take_turn();

  Pack<typename Config::Element, 8> runs[kRuns];
#pragma unroll
  for (int i = 0; i < kRuns; ++i) runs[i] = load<8>(source + i * tensor.row_stride, has_column && key + i < keys);
  u32 magnitudes = 0;
#pragma unroll
  for (int i = 0; i < 4 * kRuns; ++i) magnitudes = larger_magnitudes(magnitudes, runs[i / 4].words[i % 4]);
  __shared__ u32 ranges[4];
  const u32 range = __reduce_max_sync(~0U, __float_as_uint(larger_half<Config::kOperand>(magnitudes)));
  if (ptx::lane_index() == 0) ranges[threadIdx.x / 32] = range;
  __syncthreads();
  const float scale = e4m3_scale(__uint_as_float(max(max(ranges[0], ranges[1]), max(ranges[2], ranges[3]))));
  if (threadIdx.x == 0) scales[2 * position + is_value] = scale;

  const float inverse = rough::reciprocal(scale);
  if (is_value) {
    u8* const tile = value_codes + i64{position} * kFp8ValueRows * kFp8TileSide;
#pragma unroll
    for (int j = 0; j < 8; ++j) {
      float values[kRuns];
#pragma unroll
      for (int i = 0; i < kRuns; ++i) values[i] = runs[i / 4 * 2 + i / 2 % 2 * 8 + i % 2][j] * inverse;
      store_e4m3(tile + (column + j) * kFp8TileSide + first_key, values);
    }
    constexpr u64 kOnes = 0x3838383838383838;
    reinterpret_cast<u64*>(tile + kFp8TileSide * kFp8TileSide)[threadIdx.x] = kOnes;
  } else {
    u8* const tile = key_codes + i64{position} * kFp8TileSide * kFp8TileSide;
#pragma unroll
    for (int i = 0; i < kRuns; ++i) {
      float values[8];
#pragma unroll
      for (int j = 0; j < 8; ++j) values[j] = runs[i][j] * inverse;
      store_e4m3(tile + (first_key + i) * kFp8TileSide + column, values);
    }
  }
}

/// A consumer's part in a work item. The fp8 tensor cores keep only 14 bits of a sum, so each tile is multiplied by V
/// afresh and added in float32. That also lets each tile's weights span the whole range of E4M3.
template <typename Config>
struct Fp8Attention {
  using Rings = AttentionRings<Config>;
  using Softmax = RunningSoftmax<Config>;

  static constexpr int kScores = kFp8TileSide / 2;
  static constexpr int kKeySteps = ptx::ceil_div(Config::kKeySize, 32);
  static constexpr int kValueSteps = kFp8TileSide / 32;

  const float* tile_scales;  ///< From quantise_tiles().

  /// A warp's 16 rows as left operands, with the scale of each of the lane's two rows.
  static SNUG_INLINE void quantise_queries(u32 (&operands)[kKeySteps][4], float (&scales)[2], const Rings& rings) {
    const int lane = ptx::lane_index();
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      using Run = Pack<typename Config::Element, 4>;
      Run runs[2 * kKeySteps];
      u32 magnitudes = 0;
#pragma unroll
      for (int i = 0; i < 2 * kKeySteps; ++i) {
        const u32 unit = rings.q.address(Rings::first_row() + 8 * row + lane / 4, 2 * i + lane / 2 % 2);
        runs[i] = *static_cast<const Run*>(__cvta_shared_to_generic(unit + lane % 2 * 8));
        magnitudes = larger_magnitudes(larger_magnitudes(magnitudes, runs[i].words[0]), runs[i].words[1]);
      }
      magnitudes = __vmaxu2(magnitudes, __shfl_xor_sync(~0U, magnitudes, 1));
      magnitudes = __vmaxu2(magnitudes, __shfl_xor_sync(~0U, magnitudes, 2));
      scales[row] = e4m3_scale(larger_half<Config::kOperand>(magnitudes));
      const float inverse = rough::reciprocal(scales[row]);
#pragma unroll
      for (int i = 0; i < 2 * kKeySteps; ++i) {
        operands[i / 2][i % 2 * 2 + row] =
            pack_e4m3(runs[i][0] * inverse, runs[i][1] * inverse, runs[i][2] * inverse, runs[i][3] * inverse);
      }
    }
  }

  /// Gives weights as left operands, and each row's largest exponent: score times factor.
  ///
  /// An E4M3 code is eight times the number's logarithm, plus a constant, to within the format's own rounding. So the
  /// exponent is rounded straight to a code, as a subnormal float16: exp2 and a conversion would take far longer than
  /// the products. Where the instruction expects keys 4 i to 4 i + 3 of each 16, a lane has 2 i, 2 i + 1, 2 i + 8 and
  /// 2 i + 9.
  static SNUG_INLINE void weigh(u32 (&weights)[kValueSteps][4], float (&peaks)[2], const float (&scores)[kScores],
                                const float (&factors)[2]) {
    constexpr float kCodeOfPeak = 120 * 0x1p-24F;
    constexpr float kCodesPerOctave = 8 * 0x1p-24F;
#pragma unroll
    for (int row = 0; row < 2; ++row) peaks[row] = fmaxf(row_peak(scores, row) * factors[row], kNoPeak);
#pragma unroll
    for (int i = 0; i < 4 * kValueSteps; ++i) {
      const int row = i % 2;
      const float slope = factors[row] * kCodesPerOctave;
      const float offset = fmaf(peaks[row], -kCodesPerOctave, kCodeOfPeak);
      const auto codes = [&](const float* pair) SNUG_LAMBDA {
        u32 halves;
        asm("cvt.rn.relu.f16x2.f32 %0, %1, %2;"
            : "=r"(halves)
            : "f"(fmaf(pair[1], slope, offset)), "f"(fmaf(pair[0], slope, offset)));
        return halves;
      };
      const float* const first = scores + i / 2 * 8 + 2 * row;
      weights[i / 4][i % 4] = __byte_perm(codes(first), codes(first + 4), 0x6420);
    }
  }

  template <typename Score, typename Bias, typename KeyEnd>
  SNUG_INLINE void attend(float (&sums)[kScores], const typename Rings::Item& item, AttentionSizes sizes, Rings& rings,
                          const Score& score, const Bias&, const KeyEnd& key_end) const {
    constexpr float kSlack = 20;  // Octaves by which a tile may pass the peak before the sums are corrected.
    const WarpRows rows = Rings::rows_of(item, sizes, key_end);
    const int all_tiles = max(ptx::ceil_div(key_end(0, 0, sizes.queries - 1), kFp8TileSide), 1);
    const float* const scales = tile_scales + 2 * all_tiles * (item.batch * sizes.key_heads + item.head / sizes.group);
    Pack<float, 2> next_scales = load<2>(scales);
    u32 queries[kKeySteps][4];
    float query_scales[2];
    rings.q.acquire();
    quantise_queries(queries, query_scales, rings);
    float peaks[2] = {kNoPeak, kNoPeak};
    float totals[2] = {};
#pragma unroll
    for (float& sum : sums) sum = 0;

#pragma unroll 1
    for (int tile = 0; tile < item.tiles; ++tile) {
      float scores[kScores];
      rings.k.acquire();
      if constexpr (Config::kTakeTurns) Rings::wait_for_turn();
      multiply(Config::multiply_keys, scores, queries, rings.k.tile());
      const float key_factor = next_scales[0] * Softmax::kToExponent;
      const float value_scale = next_scales[1];
      next_scales = load<2>(scales + 2 * min(tile + 1, item.tiles - 1));
      rings.v.acquire();
      ptx::wgmma_wait<0>();
      ptx::pin_registers(scores);
      if constexpr (Config::kTakeTurns) Rings::pass_turn();
      rings.k.release();
      if ((tile + 1) * kFp8TileSide > rows.common_end) {
        ScoreTile<kFp8TileSide, Score>().template apply<true>(scores, score, item.batch, rows.own, tile * kFp8TileSide,
                                                              sizes.keys);
      }

      u32 weights[kValueSteps][4];
      float tile_peaks[2];
      weigh(weights, tile_peaks, scores, {query_scales[0] * key_factor, query_scales[1] * key_factor});
      float part[kFp8ValueRows / 2];  // It ends in the total weight of each row.
      multiply(Config::multiply_values, part, weights, rings.v.tile());

      if (__any_sync(~0U, fmaxf(tile_peaks[0] - peaks[0], tile_peaks[1] - peaks[1]) > kSlack)) {
        float corrections[2];
#pragma unroll
        for (int row = 0; row < 2; ++row) {
          corrections[row] = rough::exp2(fminf(peaks[row] - tile_peaks[row], 0));
          peaks[row] = fmaxf(peaks[row], tile_peaks[row]);
          totals[row] *= corrections[row];
        }
        scale_rows(sums, corrections);
      }
      const float shares[2] = {rough::exp2(tile_peaks[0] - peaks[0]), rough::exp2(tile_peaks[1] - peaks[1])};
      ptx::wgmma_wait<0>();
      ptx::pin_registers(part);
      rings.v.release();
#pragma unroll
      for (int i = 0; i < kScores; ++i) sums[i] = fmaf(part[i], shares[i / 2 % 2] * value_scale, sums[i]);
#pragma unroll
      for (int row = 0; row < 2; ++row) totals[row] = fmaf(part[kScores + 2 * row], shares[row], totals[row]);
    }
    scale_rows(sums, {Softmax::normalizer(totals[0]), Softmax::normalizer(totals[1])});
  }

 private:
  static constexpr float kNoPeak = -1e30F;

  template <typename Instruction, int kCount, int kSteps>
  static SNUG_INLINE void multiply(Instruction instruction, float (&result)[kCount], const u32 (&left)[kSteps][4],
                                   u32 tile) {
    const u64 right = ptx::matrix_descriptor<kSwizzledRowBytes>(tile);
    ptx::wgmma_fence();
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      instruction(result, left[step], ptx::advance_descriptor(right, 2 * step), step > 0);
    }
    ptx::wgmma_commit();
  }
};

}  // namespace snug
