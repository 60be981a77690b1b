#pragma once

#include <cstddef>
#include <span>

#include "cpu/run/memory.h"
#include "cpu/run/simd/lanes.h"

// Moves a block between memory and a register.
namespace snugrt::cpu {

/// An Address, evaluated for one block.
struct Offsets {
  int64_t base;
  int64_t row_stride;
  int64_t column_stride;
  Lanes by_row;            ///< Its data may be null.
  const int64_t* by_lane;  ///< May be null.
  int64_t by_lane_stride;  ///< Zero if all rows share one table.

  int64_t row_start(int64_t row) const {
    return multiply_add(row, row_stride,
                        by_row.data == nullptr ? base : multiply_add(by_row.at<int64_t>(row), 1, base));
  }
  int64_t within_row(int64_t row, int64_t column) const {
    return multiply_add(column, column_stride, by_lane == nullptr ? 0 : by_lane[row * by_lane_stride + column]);
  }
  int64_t at(int64_t row, int64_t column) const { return multiply_add(row_start(row), 1, within_row(row, column)); }
};

struct Access {
  Extent extent;
  const Offsets& offsets;
  std::span<const Offsets> guards;
  bool fetches_rows_below;

  /// Whether the rows follow one another, if they are contiguous.
  bool is_dense() const { return extent.rows == 1 || offsets.row_stride == extent.columns; }

  /// It may say no where that would take long to find out.
  bool allows_all() const;

  bool allows(int64_t row, int64_t column) const {
    for (const Offsets& guard : guards) {
      if (guard.at(row, column) < 0) return false;
    }
    return true;
  }
};

/// The block's first element, if its rows are contiguous and evenly spaced and all its guards hold; else null.
std::byte* rows_in_place(const Access& access, const Memory& memory);
/// Returns where the lanes are: in `out` or, if `may_lend` and they lie there as whole chunks, in the buffer.
const std::byte* load(const Access& access, const Memory& memory, bool may_lend, std::byte* out);
void store(const Access& access, const std::byte* lanes, const Memory& memory);
void write_offsets(const Access& access, int64_t* out);

}  // namespace snugrt::cpu
