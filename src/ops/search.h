#pragma once

#include <cstdint>
#include <optional>

#include "ops/map.h"

// Finding and ranking elements. Indices are I64.
namespace snugrt::ops {

/// Where the Max or Min along an axis lies: its first position, or its last. NaN counts as the extreme.
Value arg_extreme(Op op, Value x, std::int64_t axis, bool keep_axis, bool last = false);
/// One at the first maximum along an axis, and zero elsewhere.
Value hardmax(Value x, std::int64_t axis);

struct Ranked {
  Value values;
  Value indices;
};
/// Sorted, with equal values in their first order.
Ranked top_k(Value x, const Expr& k, std::int64_t axis, bool largest);
/// top_k's indices along the last axis, for floats that need not be stored. `element` gives -inf past a row's end.
Value places_of_largest(GraphBuilder& graph, const ir::TensorType& type,
                        const std::function<Scalar(Point&, const Index&)>& element, const Expr& k);

/// The indices of the elements that are not zero, as [rank, count].
Value nonzero(Value x);
/// The slices along `axis` at which the vector `keep`, which may be shorter, is true.
Value compress(Value x, Value keep, std::int64_t axis);

struct Unique {
  Value values;
  Value first_indices;
  Value inverse;  ///< For each slice of the input, its position in `values`.
  Value counts;
};
/// The distinct slices along `axis`, ascending or in order of first appearance.
Unique unique(Value x, std::int64_t axis, bool sorted);

}  // namespace snugrt::ops
