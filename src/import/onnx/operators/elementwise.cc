#include "ops/elementwise.h"

#include "base/error.h"
#include "import/onnx/operators.h"
#include "ops/activations.h"
#include "ops/arithmetic.h"
#include "ops/cast.h"
#include "ops/values.h"
#include "ops/views.h"

namespace snugrt::onnx {
namespace {

using ops::Scalars;

template <Op kOp>
Results unary(Call& c) {
  return ops::apply(kOp, c[0]);
}

template <Op kOp>
Results binary(Call& c) {
  return ops::apply(kOp, c[0], c[1]);
}

template <Op kOp>
Results swapped(Call& c) {
  return ops::apply(kOp, c[1], c[0]);
}

Value fold(Op op, Call& c) {
  Value result = c[0];
  for (const Value& operand : c.tensors(1)) result = ops::apply(op, result, operand);
  return result;
}

template <Op kOp>
Results variadic(Call& c) {
  return fold(kOp, c);
}

template <Scalar (*kFunction)(const Scalar&)>
Results activation(Call& c) {
  return ops::unary(c[0], kFunction);
}

template <typename Function, typename... Parameters>
Results activation_with(Call& c, Function function, Parameters... parameters) {
  return ops::unary(c[0], [&](const Scalar& x) { return function(x, parameters...); });
}

Results mean(Call& c) {
  return ops::unary(fold(Op::Add, c), [&](const Scalar& sum) { return sum / c.input_count(); });
}

Results selu(Call& c) {
  const double alpha = c.real("alpha", 1.67326319217681884765625);
  const double gamma = c.real("gamma", 1.05070102214813232421875);
  return ops::unary(c[0], [&](const Scalar& x) { return ops::elu(x, alpha) * gamma; });
}

Results gelu(Call& c) {
  return ops::unary(c[0], c.choice<bool>("approximate", {"none", "tanh"}) ? ops::gelu_tanh : ops::gelu);
}

Results prelu(Call& c) {
  return ops::elementwise(c[0].dtype(), {c[0], c[1]}, [](Scalars s) { return ops::leaky_relu(s[0], s[1]); });
}

Results swiglu(Call& c) {
  const double alpha = c.real("alpha", 1);
  return ops::elementwise(c[0].dtype(), {c[0], c[1]}, [&](Scalars s) { return ops::swish(s[0], alpha) * s[1]; });
}

Results clip(Call& c) {
  const auto bound = [&](const char* name, int input) {
    if (c.has(name)) return ops::scalar_like(c[0], c.real(name));
    return c.optional(input) ? ops::reshape(c[input], {}) : Value();
  };
  return ops::clip(c[0], bound("min", 1), bound("max", 2));
}

Results is_nan(Call& c) {
  return ops::elementwise(DType::Bool, {c[0]}, [&](Scalars s) { return ops::is_nan(ops::decode(s[0], c[0].dtype())); });
}

Results is_inf(Call& c) {
  const bool negative = c.flag("detect_negative", true);
  const bool positive = c.flag("detect_positive", true);
  if (!negative && !positive) return ops::full(c.graph(), DType::Bool, c[0].shape(), 0);
  return ops::elementwise(DType::Bool, {c[0]}, [&](Scalars s) {
    const Scalar x = ops::decode(s[0], c[0].dtype());
    return equal(negative && positive ? abs(x) : negative ? -x : x, ops::kInfinity);
  });
}

Results bit_shift(Call& c) {
  check(c.has("direction"), "attribute 'direction' is required, but missing");
  return ops::apply(c.choice<bool>("direction", {"LEFT", "RIGHT"}) ? Op::ShiftRight : Op::ShiftLeft, c[0], c[1]);
}

Value cast_to(Call& c, DType dtype) {
  const auto rounding = c.choice<ops::PowerOfTwoRounding>("round_mode", {"up", "down", "nearest"});
  return ops::cast(c[0], dtype, {c.flag("saturate", true), rounding});
}

}  // namespace

Operators elementwise_operators() {
  return {
      {"Abs", unary<Op::Abs>},
      {"Acos", unary<Op::Acos>},
      {"Acosh", unary<Op::Acosh>},
      {"Add", binary<Op::Add>},
      {"And", binary<Op::And>},
      {"Asin", unary<Op::Asin>},
      {"Asinh", unary<Op::Asinh>},
      {"Atan", unary<Op::Atan>},
      {"Atanh", unary<Op::Atanh>},
      {"BitCast", SNUGRT_BUILD(ops::bit_cast(c[0], c.dtype("to")))},
      {"BitShift", bit_shift},
      {"BitwiseAnd", binary<Op::And>},
      {"BitwiseNot", unary<Op::Not>},
      {"BitwiseOr", binary<Op::Or>},
      {"BitwiseXor", binary<Op::Xor>},
      {"Cast", SNUGRT_BUILD(cast_to(c, c.dtype("to")))},
      {"CastLike", SNUGRT_BUILD(cast_to(c, c[1].dtype()))},
      {"Ceil", unary<Op::Ceil>},
      {"Celu", SNUGRT_BUILD(activation_with(c, ops::celu, c.real("alpha", 1)))},
      {"Clip", clip},
      {"Cos", unary<Op::Cos>},
      {"Cosh", unary<Op::Cosh>},
      {"Div", binary<Op::Div>},
      {"Elu", SNUGRT_BUILD(activation_with(c, ops::elu, c.real("alpha", 1)))},
      {"Equal", binary<Op::Equal>},
      {"Erf", unary<Op::Erf>},
      {"Exp", unary<Op::Exp>},
      {"Floor", unary<Op::Floor>},
      {"Gelu", gelu},
      {"Greater", swapped<Op::Less>},
      {"GreaterOrEqual", swapped<Op::LessEqual>},
      {"HardSigmoid", SNUGRT_BUILD(activation_with(c, ops::hard_sigmoid, c.real("alpha", 0.2), c.real("beta", 0.5)))},
      {"HardSwish", activation<ops::hard_swish>},
      {"IsInf", is_inf},
      {"IsNaN", is_nan},
      {"LeakyRelu", SNUGRT_BUILD(activation_with(c, ops::leaky_relu, c.real("alpha", 0.01)))},
      {"Less", binary<Op::Less>},
      {"LessOrEqual", binary<Op::LessEqual>},
      {"Log", unary<Op::Log>},
      {"Max", variadic<Op::Max>},
      {"Mean", mean},
      {"Min", variadic<Op::Min>},
      {"Mish", activation<ops::mish>},
      {"Mod", SNUGRT_BUILD(c.flag("fmod") ? ops::apply(Op::Rem, c[0], c[1]) : ops::floor_mod(c[0], c[1]))},
      {"Mul", binary<Op::Mul>},
      {"Neg", unary<Op::Neg>},
      {"Not", unary<Op::Not>},
      {"Or", binary<Op::Or>},
      {"PRelu", prelu},
      {"Pow", SNUGRT_BUILD(ops::power(c[0], c[1]))},
      {"Reciprocal", SNUGRT_BUILD(ops::unary(c[0], [](const Scalar& x) { return 1 / x; }))},
      {"Relu", activation<ops::relu>},
      {"Round", unary<Op::Round>},
      {"Selu", selu},
      {"Shrink", SNUGRT_BUILD(activation_with(c, ops::shrink, c.real("lambd", 0.5), c.real("bias", 0)))},
      {"Sigmoid", unary<Op::Sigmoid>},
      {"Sign", activation<ops::sign>},
      {"Sin", unary<Op::Sin>},
      {"Sinh", unary<Op::Sinh>},
      {"Softplus", activation<ops::softplus>},
      {"Softsign", activation<ops::softsign>},
      {"Sqrt", unary<Op::Sqrt>},
      {"Sub", binary<Op::Sub>},
      {"Sum", variadic<Op::Add>},
      {"SwiGLU", swiglu},
      {"Swish", SNUGRT_BUILD(activation_with(c, ops::swish, c.real("alpha", 1)))},
      {"Tan", unary<Op::Tan>},
      {"Tanh", unary<Op::Tanh>},
      {"ThresholdedRelu", SNUGRT_BUILD(activation_with(c, ops::thresholded_relu, c.real("alpha", 1)))},
      {"Where", SNUGRT_BUILD(ops::where(c[0], c[1], c[2]))},
      {"Xor", binary<Op::Xor>},
  };
}

}  // namespace snugrt::onnx
