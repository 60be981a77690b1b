#pragma once

#include <algorithm>

#include "cpu/run/code.h"
#include "cpu/run/simd/lanes.h"

// The inner loops of matrix products, convolutions and attention. Operands are F32, F16 or BF16, and sums are F32.
namespace snugrt::cpu {

/// The most rows whose sums fit the vector registers.
inline constexpr int64_t kStripRows = 6;

/// A right operand in panels of kPanelWidth columns, all of which may be read. Strides count elements.
/// With I8 or I16, an element is a pair of them, and so is each float of the left operand a pair of I16.
/// With U8, it is four I8, and each float four U8; see ByteBlock.
struct Panels {
  const std::byte* data = nullptr;
  DType type = DType::F32;
  int64_t panel_stride = 0;
  int64_t depth_stride = kPanelWidth;
};

/// Up to kStripRows rows of a left operand, each contiguous or in equal runs.
struct Strip {
  const float* data = nullptr;
  int64_t stride = 0;
  int64_t rows = 0;
  int64_t run = 0;  ///< If not zero, it divides the depth, and `gap` elements are skipped after each run.
  int64_t gap = 0;
};

/// Contiguous rows, `stride` elements apart. Null stays null.
template <typename T>
struct Rows {
  T* data = nullptr;
  int64_t stride = 0;

  Rows from(int64_t row, int64_t column) const {
    return {data == nullptr ? data : data + row * stride + column, stride};
  }
};

/// A HeadCode at some point of the result. The second addend is absent if the first is.
struct Finish {
  Rows<const float> addends[2];
  float low = 0;
  float high = 0;
  Rows<float> out;

  Finish from(int64_t row, int64_t column) const {
    return {{addends[0].from(row, column), addends[1].from(row, column)}, low, high, out.from(row, column)};
  }
};

void finish_sums(Rows<float> sums, Extent extent, const Finish& finish);

/// Where sums go: whole panels may be written.
struct Sums {
  float* data = nullptr;
  int64_t stride = 0;
  bool accumulate = false;         ///< Add to what is there.
  const Finish* finish = nullptr;  ///< If set, the sums go through it instead.
  bool whole = false;              ///< The sums of integers stay I32, and wrap. They take no finish.

  /// For code that can only add to them: clears them, unless they accumulate.
  void start(Extent extent) const {
    for (int64_t row = 0; row < extent.rows && !accumulate; ++row)
      std::fill_n(data + row * stride, round_up(extent.columns, kPanelWidth), 0.0F);
  }
};

/// Memory to fetch into the cache meanwhile: for panel p, from data + p * panel_bytes on, `step` bytes further for
/// each step in depth. Nearly all must exist: a prefetch of an unmapped page walks the page tables each time.
struct Prefetch {
  const std::byte* data = nullptr;
  int64_t panel_bytes = 0;
  int64_t step = 0;
  bool next_strip = false;  ///< Also fetch the kStripRows rows after the strip.
};

void multiply_strip(const Strip& a, const Panels& b, int64_t depth, int64_t columns, const Sums& sums,
                    const Prefetch& prefetch = {});

/// The same for a right operand whose columns are contiguous and `column_stride` apart. It needs no packing, which
/// wins when there are very few rows. The strip is not in runs.
void multiply_by_columns(const Strip& a, const std::byte* b, DType type, int64_t column_stride, int64_t depth,
                         int64_t columns, const Sums& sums);

/// Converts halves to floats, or pairs of I8 to pairs of I16. Both sides have room to the end of their last chunk.
void widen(const std::byte* from, DType type, float* out, int64_t count);

/// For this few rows, it does not pay to bring panels into another form first.
inline constexpr int64_t kMaxUnpreparedRows = 2 * kStripRows;

/// The panels as they are, or widened into `buffer` if that pays for this many rows.
Panels prepared(const Panels& panels, int64_t depth, int64_t columns, int64_t rows, float* buffer);

}  // namespace snugrt::cpu
