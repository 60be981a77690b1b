#include <cmath>

#include "base/error.h"
#include "import/aten/operators.h"
#include "ops/arithmetic.h"
#include "ops/elementwise.h"
#include "ops/norms.h"
#include "ops/rearrange.h"
#include "ops/reduce.h"
#include "ops/search.h"
#include "ops/values.h"
#include "ops/views.h"

namespace snugrt::aten {
namespace {

Axes axes(Call& c) { return axes_of(c[0], c.named("dim")); }
bool keeps_axes(Call& c) { return c.named("keepdim") && c.named("keepdim").flag(); }

/// From a result whose reduced axes were kept.
Value finish(Call& c, Value reduced) {
  return ops::convert(keeps_axes(c) ? reduced : ops::squeeze(reduced, axes(c)), c.dtype());
}

template <Op kOp>
Results reduce(Call& c) {
  const bool is_logical = kOp == Op::And || kOp == Op::Or;
  return finish(c, ops::reduce(kOp, c[0].as(is_logical ? DType::Bool : c.dtype()), axes(c), true));
}

template <Op kOp>
Results position_of_extreme(Call& c) {
  const Value x = c[0];
  if (c.named("dim") && x.rank() > 0) return ops::arg_extreme(kOp, x, c.named("dim").integer(), keeps_axes(c));
  return ops::reshape(ops::arg_extreme(kOp, ops::flatten(x), 0, false), Shape(keeps_axes(c) ? x.rank() : 0, 1));
}

/// Of all elements, along an axis with its position, or of two tensors.
template <Op kOp>
Results extreme(Call& c) {
  if (c.named("other")) return ops::apply(kOp, c[0].as(c.dtype()), c[1].as(c.dtype()));
  Results results = reduce<kOp>(c);
  if (c.result_count() > 1) results.items.push_back(position_of_extreme<kOp>(c).items[0]);
  return results;
}

/// The variance or its root, then the mean.
template <bool kRoot>
Results spread(Call& c) {
  const Value x = c[0];
  const Operand unbiased = c.named("unbiased");
  const Operand given = c.named("correction");
  const double correction = given ? given.real() : unbiased ? unbiased.real() : 1;
  const auto [mean, variance] = ops::moments(x, axes(c));
  Expr count = 1;
  for (const std::int64_t axis : axes(c)) count *= x.dim(axis);
  const Value corrected = ops::unary(variance, [&](const Scalar& biased) {
    const Scalar n = convert(biased.builder().index(count), biased.type());
    const Scalar result = correction == 0 ? biased : biased * n / max(n - correction, 0);
    return kRoot ? sqrt(result) : result;
  });
  return std::vector{finish(c, corrected), finish(c, mean)};
}

Results vector_norm(Call& c) {
  const double order = c[1].real();
  const Value x = c[0].as(c.dtype());
  check(order != 0, "the order 0 is not supported");
  if (!std::isinf(order)) return finish(c, ops::lp_norm(x, order, axes(c)));
  return finish(c, ops::reduce(order > 0 ? Op::Max : Op::Min, ops::apply(Op::Abs, x), axes(c), true));
}

/// `function` along the axis that argument 1 names. A tensor of rank 0 counts as a vector.
Results along_axis(Call& c, const std::function<Value(Value, std::int64_t)>& function) {
  c.named("half_to_float");  // It shows in the result's type.
  const Value x = c[0].as(c.dtype());
  return ops::reshape(function(x.rank() > 0 ? x : ops::flatten(x), c[1].integer()), x.shape());
}

/// A sorted, stable order serves callers that ask for less.
ops::Ranked ranked(Call& c, const Expr& count, bool descending) {
  c.named("sorted");
  c.named("stable");
  return ops::top_k(c[0], count, c.named("dim").integer(), descending);
}

ops::Ranked sorted(Call& c) { return ranked(c, c.self().dim(c.named("dim").integer()), c.named("descending").flag()); }

Results both(const ops::Ranked& ranked) { return std::vector{ranked.values, ranked.indices}; }

}  // namespace

Operators reduction_operators() {
  using enum Op;
  return {
      {"sum", reduce<Add>},
      {"prod", reduce<Mul>},
      {"amax", reduce<Max>},
      {"amin", reduce<Min>},
      {"all", reduce<And>},
      {"any", reduce<Or>},
      {"mean", SNUGRT_ATEN(finish(c, ops::mean(c[0].as(c.dtype()), axes(c), true)))},
      {"max", extreme<Max>},
      {"min", extreme<Min>},
      {"argmax", position_of_extreme<Max>},
      {"argmin", position_of_extreme<Min>},
      {"var var_mean", spread<false>},
      {"std std_mean", spread<true>},
      {"logsumexp", SNUGRT_ATEN(finish(c, ops::log_sum_exp(c[0], axes(c))))},
      {"linalg_vector_norm", vector_norm},
      {"softmax _softmax", SNUGRT_ATEN(along_axis(c, ops::softmax))},
      {"log_softmax _log_softmax", SNUGRT_ATEN(along_axis(c, ops::log_softmax))},
      {"_safe_softmax", SNUGRT_ATEN(along_axis(c, ops::safe_softmax))},
      {"cumsum", SNUGRT_ATEN(along_axis(c, std::bind_front(ops::scan, Add)))},
      {"cumprod", SNUGRT_ATEN(along_axis(c, std::bind_front(ops::scan, Mul)))},
      {"topk", SNUGRT_ATEN(both(ranked(c, c[1].expr(), c[3].flag())))},
      {"sort", SNUGRT_ATEN(both(sorted(c)))},
      {"argsort", SNUGRT_ATEN(sorted(c).indices)},
  };
}

}  // namespace snugrt::aten
