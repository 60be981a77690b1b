#include "ops/norms.h"

#include "ir/views.h"
#include "ops/arithmetic.h"
#include "ops/elementwise.h"
#include "ops/rearrange.h"
#include "ops/reduce.h"
#include "ops/values.h"
#include "ops/views.h"
#include "sym/transform.h"

namespace snugrt::ops {
namespace {

Value widen_to_real(Value x) { return is_float(x.dtype()) ? widen(x) : convert(x, DType::F64); }

Value by_channel(Value vector, Value x) {
  return convert(along_axis(vector, x, x.rank() > 1 ? 1 : 0), widened(x.dtype()));
}

/// One multiplication and one addition for each element. The statistics broadcast against x.
Value standardized(Value x, const Moments& statistics, Value scale, Value bias, double epsilon) {
  const Value factor = elementwise(widened(x.dtype()), {by_channel(scale, x), statistics.variance},
                                   [&](Scalars s) { return s[0] / sqrt(s[1] + epsilon); });
  const Value offset = by_channel(bias, x) - statistics.mean * factor;
  return elementwise(x.dtype(), {x, factor, offset}, [](Scalars s) { return s[0] * s[1] + s[2]; });
}

/// How many channels of another tensor each row of x[N, groups, length] joins, if x is a view; else 1.
std::int64_t joined_channels(Value x) {
  const ir::Node* node = x.graph().producer(x);
  const ir::Instruction* load = x.rank() == 3 && node != nullptr ? ir::view_load(node->primitive) : nullptr;
  for (std::size_t axis = 0; load != nullptr && axis < load->index.size(); ++axis) {
    const std::int64_t width = sym::stride_of(load->index[axis], 1).value_or(0).constant().value_or(0);
    if (width > 1 && sym::depends_on_loop(load->index[axis], 2) && sym::exact_quotient(x.dim(2), width)) return width;
  }
  return 1;
}

}  // namespace

Value lp_norm(Value x, double p, const Axes& axes) {
  if (p == 1) return reduce(Op::Add, apply(Op::Abs, widen(x)), axes, true);
  const Value real = widen_to_real(x);
  const Value sum = reduce(Op::Add, power(apply(Op::Abs, real), scalar_like(real, p)), axes, true);
  return power(sum, scalar_like(real, 1 / p));
}

Value log_sum_exp(Value x, const Axes& axes) {
  const Value real = widen_to_real(x);
  const Value shift =
      unary(reduce(Op::Max, real, axes, true), [](const Scalar& top) { return select(abs(top) < kInfinity, top, 0); });
  return apply(Op::Log, reduce(Op::Add, apply(Op::Exp, real - shift), axes, true)) + shift;
}

Value safe_softmax(Value x, std::int64_t axis) {
  return elementwise(x.dtype(), {softmax(x, axis), reduce(Op::Max, x, {axis}, true)},
                     [](Scalars s) { return select(equal(s[1], -kInfinity), 0, s[0]); });
}

Moments moments(Value x, const Axes& axes) {
  const Value average = mean(widen(x), axes, true);
  const Value deviation = widen(x) - average;
  return {average, mean(deviation * deviation, axes, true)};
}

Value batch_norm(Value x, const Moments& statistics, Value scale, Value bias, double epsilon) {
  return standardized(x, {by_channel(statistics.mean, x), by_channel(statistics.variance, x)}, scale, bias, epsilon);
}

// Channels are reduced first, and groups from those: with channels last, a group's own elements lie in short runs.
Value group_norm(Value x, const Expr& groups, Value scale, Value bias, double epsilon) {
  expect_min_rank(x, 2, "the input");
  const Shape by_group{x.dim(0), groups, groups == x.dim(1) ? Expr(1) : x.dim(1) / groups};
  const Moments channels = moments(x, axis_range(2, x.rank()));
  const Moments means = moments(reshape(channels.mean, by_group), {2});
  const Value variance = mean(reshape(channels.variance, by_group), {2}, true) + means.variance;

  const auto spread = [&](Value each) { return reshape(broadcast_to(each, by_group), channels.mean.shape()); };
  const auto parameter = [&](Value vector, double fallback) {
    return vector ? vector : full(x.graph(), x.dtype(), {}, fallback);
  };
  return standardized(x, {spread(means.mean), spread(variance)}, parameter(scale, 1), parameter(bias, 0), epsilon);
}

Value instance_norm(Value x, Value scale, Value bias, double epsilon) {
  const std::int64_t width = joined_channels(x);
  if (width == 1) return group_norm(x, x.dim(1), scale, bias, epsilon);
  const Expr& groups = x.dim(1);
  const auto repeated = [&](Value vector) {
    return flatten(broadcast_to(reshape(vector, {groups, 1}), {groups, width}));
  };
  const Value apart = reshape(x, {x.dim(0), groups * width, x.dim(2) / width});
  return reshape(group_norm(apart, groups, repeated(scale), repeated(bias), epsilon), x.shape());
}

Value local_response_norm(Value x, std::int64_t size, double alpha, double beta, double bias) {
  expect_min_rank(x, 2, "the input");
  const Expr before = sym::min((size - 1) / 2, x.dim(1));
  const Expr taps = before + 1 + sym::min(size / 2, x.dim(1));
  const Value squares = map_reduce(x.graph(), widened(x.dtype()), x.shape(), Op::Add, {taps}, [&](Point& point) {
    const Scalar element = point.load_or(x, with(point.at(), 1, point.at()[1] + point.inner()[0] - before), 0);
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
