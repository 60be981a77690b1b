#pragma once

#include <cstdint>

#include "ops/map.h"

// Norms and normalisations beyond those of reduce.h. Channels are axis 1, and halves are worked on in float32.
namespace snugrt::ops {

/// (sum of |x|^p)^(1/p), keeping the axes.
Value lp_norm(Value x, double p, const Axes& axes);
/// log(sum of exp(x)), keeping the axes, without overflow.
Value log_sum_exp(Value x, const Axes& axes);

/// Softmax, but zeros for a row that is all -inf.
Value safe_softmax(Value x, std::int64_t axis);

struct Moments {
  Value mean;
  Value variance;
};
/// The axes are kept.
Moments moments(Value x, const Axes& axes);

/// The statistics, scale and bias are vectors over channels.
Value batch_norm(Value x, const Moments& statistics, Value scale, Value bias, double epsilon);
/// The scale and bias are vectors over channels, and may be absent.
Value group_norm(Value x, const Expr& groups, Value scale, Value bias, double epsilon);
/// Also fast for the group norm that exporters write as an instance norm of [N, groups, length].
Value instance_norm(Value x, Value scale, Value bias, double epsilon);
/// x / (bias + alpha * the mean of x^2 over `size` neighbouring channels)^beta.
Value local_response_norm(Value x, std::int64_t size, double alpha, double beta, double bias);
/// x over its norm along an axis, or zero where that is zero.
Value lp_normalize(Value x, double p, std::int64_t axis);

}  // namespace snugrt::ops
