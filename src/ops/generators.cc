#include "ops/generators.h"

#include "ops/arithmetic.h"
#include "ops/elementwise.h"
#include "ops/values.h"
#include "ops/views.h"

namespace snugrt::ops {

Value arange(Value start, Value limit, Value step) {
  GraphBuilder& graph = start.graph();
  const DType dtype = start.dtype();
  if (is_integer(dtype)) {
    const Expr first = to_expr(start);
    const Expr stride = to_expr(step);
    graph.require(1 - sym::equal(stride, 0), "the step is zero");
    const Expr count = sym::max(-((first - to_expr(limit)) / stride), 0);
    return map(graph, dtype, {count}, [&](Point& point) { return point.index(first + point.at()[0] * stride); });
  }
  const auto scalar = [&](Value x) { return convert(reshape(x, {}), widened(dtype)); };
  const Value first = scalar(start);
  const Value stride = scalar(step);
  const Expr count = to_expr(convert(apply(Op::Ceil, (scalar(limit) - first) / stride), DType::I64));
  return map(graph, dtype, {sym::max(count, 0)}, [&](Point& point) {
    return point.load(first, {}) + convert(point.index(point.at()[0]), first.dtype()) * point.load(stride, {});
  });
}

Value eye(GraphBuilder& graph, DType dtype, const Expr& rows, const Expr& columns, const Expr& diagonal) {
  return map(graph, dtype, {rows, columns},
             [&](Point& point) { return point.index(sym::equal(point.at()[1] - point.at()[0], diagonal)); });
}

}  // namespace snugrt::ops
