#include "ops/activations.h"

#include <numbers>

namespace snugrt::ops {

Scalar constant_like(const Scalar& x, double value) {
  return convert(x.builder().constant(ir::Number::of_real(value), DType::F64), x.type());
}

Scalar relu(const Scalar& x) { return max(x, 0); }
Scalar leaky_relu(const Scalar& x, const Scalar& slope) { return select(x < 0, x * slope, x); }
Scalar thresholded_relu(const Scalar& x, double threshold) { return select(x > threshold, x, 0); }
Scalar elu(const Scalar& x, double alpha) { return select(x < 0, ir::apply(Op::Expm1, {x}) * alpha, x); }
Scalar celu(const Scalar& x, double alpha) { return select(x < 0, ir::apply(Op::Expm1, {x / alpha}) * alpha, x); }
Scalar sigmoid(const Scalar& x) { return ir::apply(Op::Sigmoid, {x}); }
Scalar tanh(const Scalar& x) { return ir::apply(Op::Tanh, {x}); }
Scalar hard_sigmoid(const Scalar& x, double slope, double offset) { return clamp(x * slope + offset, 0, 1); }
Scalar hard_swish(const Scalar& x) { return x * hard_sigmoid(x, 1.0 / 6, 0.5); }
Scalar swish(const Scalar& x, double alpha) { return x * sigmoid(alpha == 1 ? x : x * alpha); }
Scalar gelu(const Scalar& x) { return x * 0.5 * (ir::apply(Op::Erf, {x * (1 / std::numbers::sqrt2)}) + 1); }

Scalar gelu_tanh(const Scalar& x) {
  constexpr double kSqrtTwoOverPi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return x * 0.5 * (tanh(x * (x * x * (0.044715 * kSqrtTwoOverPi) + kSqrtTwoOverPi)) + 1);
}

// log(1 + exp(x)) would overflow.
Scalar softplus(const Scalar& x) { return relu(x) + ir::apply(Op::Log1p, {exp(-abs(x))}); }
Scalar softsign(const Scalar& x) { return x / (abs(x) + 1); }
Scalar mish(const Scalar& x) { return x * tanh(softplus(x)); }

Scalar shrink(const Scalar& x, double threshold, double bias) {
  const Scalar real = is_float(x.type()) ? x : convert(x, DType::F64);
  return select(real < -threshold, real + bias, select(real > threshold, real - bias, 0));
}

Scalar sign(const Scalar& x) { return select(x > 0, 1, select(x < 0, -1, x)); }
Scalar is_nan(const Scalar& x) { return not_equal(x, x); }

}  // namespace snugrt::ops
