#pragma once

#include <optional>

#include "cpu/run/simd/blocks.h"
#include "cpu/run/simd/bytes.h"

// Brings the operands of a product into the forms that the microkernels read.
namespace snugrt::cpu {

/// F32, F16 or BF16 elements. Strides count elements.
struct Matrix {
  const std::byte* data;
  DType type;
  int64_t row_stride;
  int64_t column_stride;

  /// The part that starts at this element.
  Matrix from(int64_t row, int64_t column) const;
};

/// A pair of I8 counts as a half.
inline int float_bytes(DType type) { return type == DType::F32 ? 4 : 2; }

/// Rows of `matrix` as floats: in place if they already are, else in `buffer`, which comes from an Arena.
Strip read_rows(const Matrix& matrix, Extent extent, float* buffer);

/// A block of a right operand, ready to multiply strips.
class RightBlock {
 public:
  /// `rows` is how many rows will multiply it, which decides whether packing pays. If it does, the panels go into
  /// `buffer`, which comes from an Arena.
  RightBlock(const Matrix& matrix, int64_t depth, int64_t columns, int64_t rows, float* buffer);
  RightBlock(const Panels& panels, int64_t depth, int64_t columns, int64_t rows, float* buffer);
  explicit RightBlock(const ByteBlock& bytes) : bytes_(bytes) {}
  RightBlock(const BlockPanels& blocks, int64_t depth, int64_t columns, int64_t rows, float* buffer);

  /// It may use less than the block's depth and columns, but of a ByteBlock the whole depth or none.
  void multiply(const Strip& a, int64_t depth, int64_t columns, const Sums& sums, const Prefetch& prefetch = {}) const;

 private:
  Panels panels_;
  std::optional<BlockPanels> blocks_;
  std::optional<ByteBlock> bytes_;
  int64_t column_stride_ = 0;
  bool by_columns_ = false;
};

}  // namespace snugrt::cpu
