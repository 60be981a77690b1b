#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "ir/body_builder.h"
#include "ir/graph_builder.h"

namespace snugrt::ops {

using ir::GraphBuilder;
using ir::Op;
using ir::Scalar;
using ir::Value;
using sym::Expr;
using sym::Shape;

using Index = std::vector<Expr>;
using Axes = std::vector<std::int64_t>;

/// One point of an iteration space, from which a scalar function loads what it needs.
class Point : public ir::BodyBuilder {
 public:
  /// `inputs` take the first slots.
  explicit Point(const Shape& extents, const Shape& inner_extents = {}, std::vector<Value> inputs = {});

  /// The output's index, and the reduced one.
  const Index& at() const { return at_; }
  const Index& inner() const { return inner_; }

  /// The index must be in range wherever all guards are >= 0. Elsewhere the result is unspecified.
  Scalar load(Value tensor, Index index, std::vector<Expr> guards = {});
  /// `fill` wherever the index is out of range.
  Scalar load_or(Value tensor, Index index, const Scalar& fill);
  /// Aligns the tensor's axes with the last of `index`; an axis of extent 1 repeats.
  Scalar load_broadcast(Value tensor, const Index& index);

  const std::vector<Value>& inputs() const { return inputs_; }

 private:
  Index at_;
  Index inner_;
  std::vector<Value> inputs_;
};

using PointFunction = std::function<Scalar(Point&)>;

/// The tensor whose elements `function` gives. The result is converted to `dtype`.
Value map(GraphBuilder& graph, DType dtype, Shape shape, const PointFunction& function);

/// The same, reduced by `op` (Add, Mul, Min, Max, And, Or) over Point::inner(), in the register type of `dtype`.
Value map_reduce(GraphBuilder& graph, DType dtype, Shape shape, Op op, Shape inner, const PointFunction& function);

/// A view of `x`: element i of the result is x[source(i)].
Value reindex(Value x, Shape shape, const std::function<Index(const Index&)>& source);

}  // namespace snugrt::ops
