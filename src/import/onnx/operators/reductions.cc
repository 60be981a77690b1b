#include "import/onnx/operators.h"
#include "ops/arithmetic.h"
#include "ops/dynamic_axes.h"
#include "ops/elementwise.h"
#include "ops/norms.h"
#include "ops/rearrange.h"
#include "ops/reduce.h"
#include "ops/search.h"
#include "ops/values.h"
#include "ops/views.h"
#include "sym/shape.h"

namespace snugrt::onnx {
namespace {

/// Keeps the axes. Its result may be of a wider type.
using Reduction = Value (*)(Value, const Axes&);

template <Op kOp>
Value plain(Value x, const Axes& axes) {
  return ops::reduce(kOp, x, axes, true);
}

Value mean(Value x, const Axes& axes) { return ops::mean(x, axes, true); }
Value l1(Value x, const Axes& axes) { return ops::lp_norm(x, 1, axes); }
Value l2(Value x, const Axes& axes) { return ops::lp_norm(x, 2, axes); }
Value log_sum(Value x, const Axes& axes) { return ops::apply(Op::Log, plain<Op::Add>(ops::widen(x), axes)); }
Value sum_square(Value x, const Axes& axes) {
  return plain<Op::Add>(ops::apply(Op::Mul, ops::widen(x), ops::widen(x)), axes);
}

Value reduce_with(Call& c, Reduction reduction) {
  Shape axes = c.list("axes", 1).value_or(Shape());
  const bool empty_means_none = c.flag("noop_with_empty_axes");
  if (axes.empty() && !empty_means_none) axes = sym::to_shape(ops::axis_range(0, c[0].rank()));
  return ops::convert(ops::reduce_dynamic(c[0], axes, c.flag("keepdims", true), reduction), c[0].dtype());
}

template <Reduction kReduction>
Results reduce(Call& c) {
  return reduce_with(c, kReduction);
}

Axes spatial_axes(Value x) {
  ops::expect_min_rank(x, 2, "the input");
  return ops::axis_range(2, x.rank());
}

Results global_lp_pool(Call& c) {
  return ops::convert(ops::lp_norm(c[0], static_cast<double>(c.positive("p", 2)), spatial_axes(c[0])), c[0].dtype());
}

Value arg_extreme(Call& c, Op op) {
  return ops::arg_extreme(op, c[0], c.integer("axis", 0), c.flag("keepdims", true), c.flag("select_last_index"));
}

/// Before opset 13, these ops treat the axis and all after it as one.
Value along_softmax_axis(Call& c, Value (*function)(Value, std::int64_t)) {
  const Value x = c[0];
  const int axis = x.axis(c.integer("axis", c.opset() < 13 ? 1 : -1));
  if (c.opset() >= 13 || axis == x.rank() - 1) return function(x, axis);
  return ops::reshape(function(ops::flatten_at(x, axis), 1), x.shape());
}

Value running(Call& c, Op op) {
  const bool reverse = c.flag("reverse");
  const bool exclusive = c.flag("exclusive");
  return ops::transform_dynamic(c[0], ops::to_expr(c[1]), 0, [&](Value x, std::int64_t axis) {
    if (reverse) x = ops::flip(x, axis);
    if (exclusive) {
      const Shape none(x.rank(), 0);
      x = ops::pad(x, ops::with(none, axis, 1), ops::with(none, axis, -1), ops::scalar_like(x, op == Op::Mul ? 1 : 0));
    }
    x = ops::scan(op, x, axis);
    return reverse ? ops::flip(x, axis) : x;
  });
}

}  // namespace

Operators reduction_operators() {
  return {
      {"ArgMax", SNUGRT_BUILD(arg_extreme(c, Op::Max))},
      {"ArgMin", SNUGRT_BUILD(arg_extreme(c, Op::Min))},
      {"CumProd", SNUGRT_BUILD(running(c, Op::Mul))},
      {"CumSum", SNUGRT_BUILD(running(c, Op::Add))},
      {"GlobalAveragePool", SNUGRT_BUILD(mean(c[0], spatial_axes(c[0])))},
      {"GlobalLpPool", global_lp_pool},
      {"GlobalMaxPool", SNUGRT_BUILD(plain<Op::Max>(c[0], spatial_axes(c[0])))},
      {"Hardmax", SNUGRT_BUILD(along_softmax_axis(c, ops::hardmax))},
      {"LogSoftmax", SNUGRT_BUILD(along_softmax_axis(c, ops::log_softmax))},
      {"ReduceL1", reduce<l1>},
      {"ReduceL2", reduce<l2>},
      {"ReduceLogSum", reduce<log_sum>},
      {"ReduceLogSumExp", reduce<ops::log_sum_exp>},
      {"ReduceMax", reduce<plain<Op::Max>>},
      {"ReduceMean", reduce<mean>},
      {"ReduceMin", reduce<plain<Op::Min>>},
      {"ReduceProd", reduce<plain<Op::Mul>>},
      {"ReduceSum", reduce<plain<Op::Add>>},
      {"ReduceSumSquare", reduce<sum_square>},
      {"Softmax", SNUGRT_BUILD(along_softmax_axis(c, ops::softmax))},
  };
}

}  // namespace snugrt::onnx
