#pragma once

#include <cstdint>
#include <optional>

#include "ops/map.h"

// Reading and writing at positions that a tensor gives. A negative index counts from the end; one out of range fails
// the run.
namespace snugrt::ops {

/// Unchecked, and so perhaps still out of range.
inline Expr from_the_end(const Expr& position, const Expr& extent) {
  return position + sym::less(position, 0) * extent;
}
/// The same, required to lie in [0, extent).
Expr wrapped_position(GraphBuilder& graph, const Expr& position, const Expr& extent);
/// A loaded integer as an index into an axis of this extent.
Expr wrapped_index(Point& point, const Scalar& index, const Expr& extent);

/// NumPy's take: the axis is replaced by the axes of `indices`.
Value gather(Value x, Value indices, std::int64_t axis);
/// NumPy's take_along_axis. The result is shaped like `indices`.
Value gather_elements(Value x, Value indices, std::int64_t axis);
/// Each row of `indices` names a slice of x, after `batch_axes` axes that the two share.
Value gather_nd(Value x, Value indices, std::int64_t batch_axes = 0);

/// The inverses. With `combine`, updates to one position all count.
Value scatter_elements(Value x, Value indices, Value updates, std::int64_t axis, std::optional<Op> combine = {});
Value scatter_nd(Value x, Value indices, Value updates, std::optional<Op> combine = {});
/// The same by row-major positions, which must be in range, or negative to skip the update.
Value scatter_flat(Value x, Value positions, Value updates, std::optional<Op> combine = {});

/// `cache` with `update` written along `axis`, from starts[b] in batch entry b, or from zero if that is absent.
Value write_at(Value cache, Value update, Value starts, std::int64_t axis, bool circular);

/// The scalar `on` at each index along a new axis, and `off` elsewhere. An index out of range selects nothing.
Value one_hot(Value indices, const Expr& depth, Value off, Value on, std::int64_t axis);

}  // namespace snugrt::ops
