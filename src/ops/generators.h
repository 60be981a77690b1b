#pragma once

#include "ops/map.h"

// Tensors made from a few numbers.
namespace snugrt::ops {

/// start, start + step, ... up to but not including `limit`. The three hold one element each, of one type.
Value arange(Value start, Value limit, Value step);
/// Ones on a diagonal, and zeros elsewhere.
Value eye(GraphBuilder& graph, DType dtype, const Expr& rows, const Expr& columns, const Expr& diagonal = 0);

}  // namespace snugrt::ops
