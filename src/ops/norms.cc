#include "ops/norms.h"

#include "ops/arithmetic.h"
#include "ops/elementwise.h"
#include "ops/rearrange.h"
#include "ops/reduce.h"
#include "ops/values.h"
#include "ops/views.h"

namespace snugrt::ops {
namespace {

Value widen(Value x) { return convert(x, widened(x.dtype())); }

}  // namespace

Value lp_norm(Value x, double p, const Axes& axes) {
  if (p == 1) return reduce(Op::Add, apply(Op::Abs, widen(x)), axes, true);
  const Value real = is_float(x.dtype()) ? widen(x) : convert(x, DType::F64);
  const Value sum = reduce(Op::Add, power(apply(Op::Abs, real), scalar_like(real, p)), axes, true);
  return power(sum, scalar_like(real, 1 / p));
}

Value log_sum_exp(Value x, const Axes& axes) {
  const Value real = is_float(x.dtype()) ? widen(x) : convert(x, DType::F64);
  const Value shift =
      unary(reduce(Op::Max, real, axes, true), [](const Scalar& top) { return select(abs(top) < kInfinity, top, 0); });
  return apply(Op::Log, reduce(Op::Add, apply(Op::Exp, real - shift), axes, true)) + shift;
}

Moments moments(Value x, const Axes& axes) {
  const Value average = mean(widen(x), axes, true);
  const Value deviation = widen(x) - average;
  return {average, mean(deviation * deviation, axes, true)};
}

Value batch_norm(Value x, const Moments& statistics, Value scale, Value bias, double epsilon) {
  const DType wide = widened(x.dtype());
  const auto channels = [&](Value vector) { return convert(along_axis(vector, x, x.rank() > 1 ? 1 : 0), wide); };
  const Value factor = elementwise(wide, {channels(scale), channels(statistics.variance)},
                                   [&](Scalars s) { return s[0] / sqrt(s[1] + epsilon); });
  const Value offset = channels(bias) - channels(statistics.mean) * factor;
  return elementwise(x.dtype(), {x, factor, offset}, [](Scalars s) { return s[0] * s[1] + s[2]; });
}

Value group_norm(Value x, const Expr& groups, Value scale, Value bias, double epsilon) {
  expect_min_rank(x, 2, "the input");
  const Expr width = groups == x.dim(1) ? Expr(1) : x.dim(1) / groups;
  const Value grouped = reshape(x, joined({{x.dim(0), groups, width}, part(x.shape(), 2)}));
  const auto channels = [&](Value vector) {
    return vector ? reshape(vector, joined({{groups, width}, Shape(x.rank() - 2, 1)})) : Value();
  };
  const Axes axes = axis_range(2, grouped.rank());
  return reshape(layer_norm(grouped, axes, epsilon, channels(scale), channels(bias)).value, x.shape());
}

Value local_response_norm(Value x, std::int64_t size, double alpha, double beta, double bias) {
  expect_min_rank(x, 2, "the input");
  const Value squares = map_reduce(x.graph(), widened(x.dtype()), x.shape(), Op::Add, {size}, [&](Point& point) {
    const Scalar element = point.load_or(x, with(point.at(), 1, point.at()[1] + point.inner()[0] - (size - 1) / 2), 0);
    return element * element;
  });
  return elementwise(x.dtype(), {x, squares}, [&](Scalars s) {
    return s[0] * ir::apply(Op::Pow, {s[1] * (alpha / static_cast<double>(size)) + bias, -beta});
  });
}

Value lp_normalize(Value x, double p, std::int64_t axis) {
  return elementwise(x.dtype(), {x, lp_norm(x, p, {axis})},
                     [](Scalars s) { return select(equal(s[1], 0), 0, s[0] / s[1]); });
}

}  // namespace snugrt::ops
