#pragma once

#include "ops/map.h"

// Functions of one element, for ops::unary and for the insides of larger ops.
namespace snugrt::ops {

/// `value` in a register of x's type.
Scalar constant_like(const Scalar& x, double value);

Scalar relu(const Scalar& x);
Scalar leaky_relu(const Scalar& x, const Scalar& slope);
Scalar thresholded_relu(const Scalar& x, double threshold);
Scalar elu(const Scalar& x, double alpha);
Scalar celu(const Scalar& x, double alpha);
Scalar sigmoid(const Scalar& x);
Scalar tanh(const Scalar& x);
Scalar hard_sigmoid(const Scalar& x, double slope, double offset);
Scalar hard_swish(const Scalar& x);
Scalar swish(const Scalar& x, double alpha = 1);
Scalar gelu(const Scalar& x);
Scalar gelu_tanh(const Scalar& x);
Scalar softplus(const Scalar& x);
Scalar softsign(const Scalar& x);
Scalar mish(const Scalar& x);
Scalar shrink(const Scalar& x, double threshold, double bias);
Scalar sign(const Scalar& x);
Scalar is_nan(const Scalar& x);

}  // namespace snugrt::ops
