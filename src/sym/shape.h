#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "sym/expr.h"

namespace snugrt::sym {

Expr product(std::span<const Expr> extents);
/// Row-major strides, in elements.
Shape dense_strides(const Shape& shape);
/// The sum of index[i] * strides[i].
Expr dot(std::span<const Expr> index, std::span<const Expr> strides);
/// The row-major position of `index`, and its inverse.
Expr flatten(std::span<const Expr> index, const Shape& shape);
std::vector<Expr> unflatten(const Expr& position, const Shape& shape);

Shape to_shape(std::span<const std::int64_t> extents);
/// The extents, if all are constant.
std::optional<std::vector<std::int64_t>> constants(std::span<const Expr> shape);
std::vector<std::int64_t> evaluate(const Shape& shape, std::span<const std::int64_t> symbols);

}  // namespace snugrt::sym
