#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "ops/map.h"

// Ops that only move elements. Negative axes count from the end.
namespace snugrt::ops {

/// Requires the sizes to agree. One extent may be the constant -1, to be inferred.
Value reshape(Value x, Shape shape);
Value transpose(Value x, const Axes& permutation);
Value move_axis(Value x, std::int64_t from, std::int64_t to);
Value squeeze(Value x, const Axes& axes);
/// The axes are positions in the result.
Value unsqueeze(Value x, const Axes& axes);

/// NumPy's rule. Extents that may or may not be 1 are settled in each run.
Shape broadcast_shapes(GraphBuilder& graph, const Shape& a, const Shape& b);
/// `shape` must be what broadcast_shapes gives for it and x's shape.
Value broadcast_to(Value x, Shape shape);

/// `count` elements from `start`, `step` apart, all of which the caller knows to be in range.
Value narrow(Value x, std::int64_t axis, const Expr& start, const Expr& count, const Expr& step = 1);
/// Python's x[start:end:step]: negative bounds count from the end, and all are clamped.
Value slice(Value x, std::int64_t axis, const Expr& start, const Expr& end, const Expr& step = 1);
Value concat(std::span<const Value> parts, std::int64_t axis);
/// Pads every axis with the scalar `fill`, or with zero if it is absent. Negative amounts crop.
Value pad(Value x, const Shape& before, const Shape& after, Value fill = {});

}  // namespace snugrt::ops
