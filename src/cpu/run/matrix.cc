#include "cpu/run/matrix.h"

#include <algorithm>
#include <cstring>

#include "cpu/run/arena.h"
#include "cpu/run/simd/moves.h"

namespace snugrt::cpu {
namespace {

/// Up to here, dot products with the columns as they lie beat transposing them.
constexpr int64_t kMaxRowsByColumns = 3;

/// Writes floats with rows `width` apart, and zeros in the gaps.
void copy_as_floats(const Matrix& matrix, Extent extent, int64_t width, float* out) {
  const int bytes = float_bytes(matrix.type);
  const auto copy_to = [&](void* to) {
    if (extent.columns < width) std::memset(to, 0, extent.rows * width * bytes);
    copy_block({to, width, 1}, {matrix.data, matrix.row_stride, matrix.column_stride}, extent, bytes);
  };
  if (matrix.type == DType::F32) return copy_to(out);
  Arena arena;
  auto* halves = arena.take<std::byte>(extent.rows * width * bytes);
  copy_to(halves);
  widen(halves, matrix.type, out, extent.rows * width);
}

}  // namespace

Matrix Matrix::from(int64_t row, int64_t column) const {
  return {displaced(data, row * row_stride + column * column_stride, float_bytes(type)), type, row_stride,
          column_stride};
}

Strip read_rows(const Matrix& matrix, Extent extent, float* buffer) {
  if (matrix.type == DType::F32 && (matrix.column_stride == 1 || extent.columns <= 1)) {
    return {reinterpret_cast<const float*>(matrix.data), matrix.row_stride, extent.rows};
  }
  copy_as_floats(matrix, extent, extent.columns, buffer);
  return {buffer, extent.columns, extent.rows};
}

RightBlock::RightBlock(const Matrix& matrix, int64_t depth, int64_t columns, int64_t rows, float* buffer) {
  if (matrix.column_stride == 1 && columns % kPanelWidth == 0 && rows <= kStripRows) {
    panels_ = {matrix.data, matrix.type, kPanelWidth, matrix.row_stride};
  } else if (matrix.row_stride == 1 && (rows <= kMaxRowsByColumns || columns <= 2)) {
    panels_ = {matrix.data, matrix.type};
    column_stride_ = matrix.column_stride;
    by_columns_ = true;
  } else {
    for (int64_t column = 0; column < columns; column += kPanelWidth) {
      const Extent extent{depth, std::min<int64_t>(kPanelWidth, columns - column)};
      copy_as_floats(matrix.from(0, column), extent, kPanelWidth, buffer + column * depth);
    }
    panels_ = {reinterpret_cast<const std::byte*>(buffer), DType::F32, depth * kPanelWidth};
  }
}

RightBlock::RightBlock(const Panels& panels, int64_t depth, int64_t columns, int64_t rows, float* buffer)
    : panels_(prepared(panels, depth, columns, rows, buffer)) {}

RightBlock::RightBlock(const BlockPanels& blocks, int64_t depth, int64_t columns, int64_t rows, float* buffer) {
  if (rows <= kStripRows) {
    blocks_ = blocks;
  } else {
    dequantize_panels(blocks, depth, columns, buffer);
    panels_ = {reinterpret_cast<const std::byte*>(buffer), DType::F32, depth * kPanelWidth};
  }
}

void RightBlock::multiply(const Strip& a, int64_t depth, int64_t columns, const Sums& sums,
                          const Prefetch& prefetch) const {
  if (blocks_) return multiply_blocks(a, *blocks_, depth, columns, sums);
  if (bytes_) return bytes_->multiply(a, depth, columns, sums, prefetch);
  if (by_columns_) return multiply_by_columns(a, panels_.data, panels_.type, column_stride_, depth, columns, sums);
  multiply_strip(a, panels_, depth, columns, sums, prefetch);
}

}  // namespace snugrt::cpu
