#include "sym/shape.h"

#include "sym/transform.h"

namespace snugrt::sym {

Expr product(std::span<const Expr> extents) {
  Expr result = 1;
  for (const Expr& extent : extents) result *= extent;
  return result;
}

Shape dense_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (std::size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

Expr dot(std::span<const Expr> index, std::span<const Expr> strides) {
  Expr result;
  for (std::size_t axis = 0; axis < index.size(); ++axis) result += index[axis] * strides[axis];
  return result;
}

Expr flatten(std::span<const Expr> index, const Shape& shape) { return dot(index, dense_strides(shape)); }

std::vector<Expr> unflatten(const Expr& position, const Shape& shape) {
  const Shape strides = dense_strides(shape);
  std::vector<Expr> index(shape.size());
  bool outermost = true;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    index[axis] = outermost ? position / strides[axis] : position / strides[axis] % shape[axis];
    outermost = false;
  }
  return index;
}

Shape to_shape(std::span<const std::int64_t> extents) { return {extents.begin(), extents.end()}; }

std::optional<std::vector<std::int64_t>> constants(std::span<const Expr> shape) {
  std::vector<std::int64_t> extents;
  for (const Expr& extent : shape) {
    if (!extent.is_constant()) return std::nullopt;
    extents.push_back(extent.offset());
  }
  return extents;
}

std::vector<std::int64_t> evaluate(const Shape& shape, std::span<const std::int64_t> symbols) {
  std::vector<std::int64_t> extents;
  extents.reserve(shape.size());
  for (const Expr& extent : shape) extents.push_back(evaluate(extent, symbols));
  return extents;
}

}  // namespace snugrt::sym
