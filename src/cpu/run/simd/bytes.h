#pragma once

#include "cpu/run/simd/products.h"

namespace snugrt::cpu {

/// Whether multiplying bytes, where that is exact, beats multiplying I16 on this processor.
bool multiplies_bytes();
/// For such a processor: turns each two steps of a panel of pairs into a row of quads. True if the panel is mild.
bool interleave_pairs(const std::byte* pairs, int64_t quads, Rows<float> out);

/// A byte that was taken out of a strip: the second of a pair.
struct Excess {
  int64_t row;
  int64_t step;  ///< In the depth, which counts pairs.
  float value;
};

/// A block of I8 weights that multiplies U8.
///
/// AVX2 multiplies bytes a third faster than I16, but saturates each sum of two neighbouring products at 16 bits. So
/// that is done only where one operand rules saturation out, whatever the other holds, and results are always exact:
/// - for a *light* strip, in which no two neighbours add up to more than 256, as is usual after a ReLU. If only a few
/// do, a byte of each such pair is taken out and multiplied apart;
/// - for a *mild* panel, in which none add up to more than 128 in magnitude, as is usual with one scale for a matrix.
class ByteBlock {
 public:
  /// `pairs` are I8, and this deep. `buffer` has room for them as I16, and `rows` rows will multiply them.
  ByteBlock(const Panels& pairs, int64_t depth, int64_t columns, int64_t rows, const Strip& sample, float* buffer);

  /// Each float of the strip is four U8. The depth is the block's, or zero for a strip without data.
  void multiply(const Strip& a, int64_t depth, int64_t columns, const Sums& sums, const Prefetch& prefetch) const;

 private:
  bool make_quads(int64_t depth, int64_t columns, const Strip& sample, float* buffer);
  /// Multiplies a strip that is nearly light. False, with nothing done, if it is not.
  bool multiply_lightened(const Strip& a, int64_t depth, int64_t columns, const Sums& sums,
                          const Prefetch& prefetch) const;

  Panels pairs_;
  Panels quads_;  ///< Absent if the processor has a better way, or the sample and the first panels promised no gain.
  std::uint64_t mild_ = 0;  ///< A bit for each panel.
  bool all_mild_ = false;
};

}  // namespace snugrt::cpu
