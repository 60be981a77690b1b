#pragma once

#include <functional>
#include <vector>

#include "ops/map.h"

// Ops whose axes are known only when the model runs. Ranks stay fixed, so each becomes arithmetic on extents. With
// constant axes they build just what the plain op would.
namespace snugrt::ops {

/// For each of `rank` axes: values[i] if it is axes[i], else its default. Requires the axes to be in range and
/// distinct.
Shape spread_over_axes(GraphBuilder& graph, const Shape& axes, const Shape& values, Shape defaults);

Value squeeze_dynamic(Value x, const Shape& axes);
Value unsqueeze_dynamic(Value x, const Shape& axes);

/// Applies `reduction`, which keeps the axes that it is given, over `axes`.
Value reduce_dynamic(Value x, const Shape& axes, bool keep_axes,
                     const std::function<Value(Value, const Axes&)>& reduction);

/// Applies `transform` along `axis`. It may change the extents of that axis and of the last `trailing` axes, which are
/// never `axis`.
Value transform_dynamic(Value x, const Expr& axis, int trailing,
                        const std::function<Value(Value, std::int64_t)>& transform);

}  // namespace snugrt::ops
