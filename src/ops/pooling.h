#pragma once

#include <cstdint>
#include <vector>

#include "ops/map.h"

// Windows that slide over x[N, C, spatial...].
namespace snugrt::ops {

/// Each list has an entry for each spatial axis.
struct PoolWindow {
  Shape taps;
  std::vector<std::int64_t> strides;
  std::vector<std::int64_t> dilations;
  Shape pads_before;
  Shape pads_after;
  /// Also keeps a last window that overhangs the padding, if it starts before the far padding.
  bool ceil_mode = false;

  /// From the first tap to the last.
  Expr span(int axis) const { return (taps[axis] - 1) * dilations[axis] + 1; }
  /// How many windows fit along each of the spatial extents.
  Shape positions(GraphBuilder& graph, const Shape& extents) const;
};

Value max_pool(Value x, const PoolWindow& window);
/// The position in all of x of each window's first maximum. The spatial axes may count in column-major order.
Value max_pool_indices(Value x, const PoolWindow& window, bool column_major = false);
Value average_pool(Value x, const PoolWindow& window, bool count_padding);
Value lp_pool(Value x, const PoolWindow& window, double p);
/// Zeros of `shape`, with x at the row-major positions `indices`.
Value max_unpool(Value x, Value indices, const Shape& shape);

/// Sums the patches of columns[N, C * taps, windows] into an image with these spatial extents.
Value fold_patches(Value columns, const Shape& image, const PoolWindow& window);

}  // namespace snugrt::ops
