#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ops/map.h"

// Between tensors and the numbers that the compiler knows.
namespace snugrt::ops {

/// `value` is a plain number. Minifloats take it as their bits.
Value full(GraphBuilder& graph, DType dtype, Shape shape, const Scalar& value);
inline Value scalar_like(Value x, const Scalar& value) { return full(x.graph(), x.dtype(), {}, value); }

/// An I64 vector, and an I64 scalar.
Value from_exprs(GraphBuilder& graph, const std::vector<Expr>& elements);
Value from_expr(GraphBuilder& graph, const Expr& element);

/// The elements of an integer or Bool tensor of constant shape. Where they depend on data, they are fresh symbols,
/// read back during each run. to_sizes also requires them not to be negative, which lets more simplify.
std::vector<Expr> to_exprs(Value x);
std::vector<Expr> to_sizes(Value x);
/// The same for a tensor of one element.
Expr to_expr(Value x);
Expr to_size(Value x);

/// The elements, if they are constant. Weights that they come from are baked in.
std::optional<std::vector<std::int64_t>> constant_integers(Value x);
std::optional<std::vector<double>> constant_reals(Value x);

/// Requires two extents to be equal, and returns the simpler. `what` names them in the error.
Expr require_equal(GraphBuilder& graph, const Expr& a, const Expr& b, std::string_view what);
/// A shape as users should see it, with the model's names for symbols.
std::string describe(const GraphBuilder& graph, const Shape& shape);

}  // namespace snugrt::ops
