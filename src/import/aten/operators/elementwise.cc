#include "ops/elementwise.h"

#include <cmath>

#include "base/error.h"
#include "import/aten/operators.h"
#include "ops/activations.h"
#include "ops/arithmetic.h"
#include "ops/rearrange.h"
#include "ops/values.h"

namespace snugrt::aten {
namespace {

using ops::kInfinity;
using ops::Scalars;
using Formula = std::function<Scalar(Scalars)>;

/// The type that arithmetic is done in. It differs from the result's for an op that was in place.
DType working_type(Call& c, const std::vector<Operand>& operands) {
  const DType common = promoted_type(operands);
  check(!is_minifloat(common), "arithmetic on {} is not supported", name_of(common));
  // With no float tensor, the result has PyTorch's default type, which may be float64.
  return c.dtype() == DType::F64 || (is_float(c.dtype()) && !is_float(common)) ? c.dtype() : common;
}

/// As in PyTorch's kernels, halves are worked on in float32, and a number beside them is not rounded to a half.
/// One beside narrow integers wraps to their type.
Results arithmetic(Call& c, const std::vector<Operand>& operands, const Formula& formula) {
  const DType working = working_type(c, operands);
  std::vector<Value> values(operands.begin(), operands.end());
  return ops::elementwise(c.dtype(), values, [&](Scalars loaded) {
    std::vector<Scalar> converted;
    for (const Scalar& element : loaded)
      converted.push_back(is_float(working) ? convert(element, working) : element.builder().narrow(element, working));
    return formula(converted);
  });
}

/// A builder from a formula in x[0], x[1], ...: the elements of the first `count` arguments.
#define SNUGRT_FORMULA(count, ...) \
  SNUGRT_ATEN(arithmetic(c, leading(c, count), [&](Scalars x) -> Scalar { return __VA_ARGS__; }))

std::vector<Operand> leading(Call& c, int count) {
  std::vector<Operand> operands;
  for (int at = 0; at < count; ++at) operands.push_back(c[at]);
  return operands;
}

template <Op kOp>
Results unary(Call& c) {
  return arithmetic(c, {c[0]}, [](Scalars x) { return ir::apply(kOp, {x[0]}); });
}

template <Op kOp>
Results binary(Call& c) {
  return arithmetic(c, {c[0], c[1]}, [](Scalars x) { return ir::apply(kOp, {x[0], x[1]}); });
}

template <Scalar (*kFunction)(const Scalar&)>
Results activation(Call& c) {
  return arithmetic(c, {c[0]}, [](Scalars x) { return kFunction(x[0]); });
}

template <Op kOp, int kLeft = 0>
Results comparison(Call& c) {
  const DType common = working_type(c, {c[0], c[1]});
  return ops::convert(ops::apply(kOp, c[kLeft].as(common), c[1 - kLeft].as(common)), c.dtype());
}

template <Op kOp>
Results logical(Call& c) {
  return ops::convert(ops::apply(kOp, c[0].as(DType::Bool), c[1].as(DType::Bool)), c.dtype());
}

/// c[kFirst] + or - alpha * the other.
template <Op kOp, int kFirst = 0>
Results sum(Call& c) {
  if (c.dtype() == DType::Bool) return c.named("alpha").flag() ? binary<Op::Or>(c) : Results(c.self());
  const Operand alpha = c.named("alpha");
  const Value factor = alpha;
  if (!alpha || ops::constant_reals(factor) == std::vector{1.0}) {
    return arithmetic(c, {c[kFirst], c[1 - kFirst]}, [](Scalars x) { return ir::apply(kOp, {x[0], x[1]}); });
  }
  return arithmetic(c, {c[kFirst], c[1 - kFirst], alpha},
                    [](Scalars x) { return ir::apply(kOp, {x[0], x[1] * x[2]}); });
}

Scalar floor_quotient(const Scalar& a, const Scalar& b) {
  const Scalar remainder = a % b;
  const Scalar overshot = not_equal(remainder, 0) & ((remainder < 0) ^ (b < 0));
  if (!is_float(a.type())) return select(overshot, a / b - 1, a / b);
  // floor(a / b) is one too large where the division rounds up to a whole number, as 1 / 0.1 does.
  const Scalar whole = ir::apply(Op::Round, {(a - remainder) / b});
  return select(equal(b, 0), a / b, select(overshot, whole - 1, whole));
}

Results divide(Call& c) {
  const Operand mode = c.named("rounding_mode");
  return arithmetic(c, {c[0], c[1]}, [&](Scalars x) {
    if (!mode) return x[0] / x[1];
    return mode.text() == "floor" ? floor_quotient(x[0], x[1]) : ir::apply(Op::Trunc, {x[0] / x[1]});
  });
}

Results power(Call& c) {
  const DType working = ops::widened(working_type(c, {c[0], c[1]}));
  return ops::convert(ops::power(c[0].as(working), c[1].as(working)), c.dtype());
}

Results remainder(Call& c) {
  const DType working = ops::widened(working_type(c, {c[0], c[1]}));
  return ops::convert(ops::floor_mod(c[0].as(working), c[1].as(working)), c.dtype());
}

Results clip(Call& c, Value low, Value high) { return ops::clip(c[0].as(c.dtype()), low, high); }

Results softplus(Call& c) {
  const double beta = c[1].real();
  const double threshold = c[2].real();
  return ops::unary(c[0],
                    [&](const Scalar& x) { return select(x * beta > threshold, x, ops::softplus(x * beta) / beta); });
}

Results elu(Call& c) {
  const double alpha = c[1].real();
  const double scale = c[2].real();
  const double input_scale = c[3].real();
  return ops::unary(
      c[0], [&](const Scalar& x) { return select(x > 0, x, ir::apply(Op::Expm1, {x * input_scale}) * alpha) * scale; });
}

Results prelu(Call& c) {
  const Value x = c[0];
  const Value slopes = x.rank() > 1 ? ops::along_axis(c[1], x, 1) : ops::pick(ops::flatten(c[1]), 0, 0);
  return ops::elementwise(x.dtype(), {x, slopes}, [](Scalars s) { return ops::leaky_relu(s[0], s[1]); });
}

Results glu(Call& c) {
  const Expr half = c.self().dim(c[1].integer()) / 2;
  return ops::elementwise(c.dtype(), ops::split(c[0], c[1].integer(), {half, half}),
                          [](Scalars s) { return s[0] * ops::sigmoid(s[1]); });
}

Results where(Call& c, Value condition, const Operand& if_true, const Operand& if_false) {
  return ops::where(ops::convert(condition, DType::Bool), if_true.as(c.dtype()), if_false.as(c.dtype()));
}

/// Exact at the powers of `base`, where models round it to find a level or a bucket.
Scalar logarithm(const Scalar& x, double base) {
  const Scalar quotient = log(convert(x, DType::F64)) / std::log(base);
  if (x.type() != DType::F64) return quotient;
  const Scalar whole = ir::apply(Op::Round, {quotient});
  return select(abs(quotient - whole) <= abs(whole) * 0x1p-51, whole, quotient);
}

Scalar is_infinite(const Scalar& x) { return is_float(x.type()) ? equal(abs(x), kInfinity) : not_equal(x, x); }

}  // namespace

Operators elementwise_operators() {
  using enum Op;
  return {
      {"abs", unary<Abs>},
      {"neg", unary<Neg>},
      {"floor", unary<Floor>},
      {"ceil", unary<Ceil>},
      {"round", unary<Round>},
      {"trunc", unary<Trunc>},
      {"sqrt", unary<Sqrt>},
      {"rsqrt", unary<Rsqrt>},
      {"exp", unary<Exp>},
      {"expm1", unary<Expm1>},
      {"log", unary<Log>},
      {"log1p", unary<Log1p>},
      {"erf", unary<Erf>},
      {"sigmoid", unary<Sigmoid>},
      {"sin", unary<Sin>},
      {"cos", unary<Cos>},
      {"tan", unary<Tan>},
      {"asin", unary<Asin>},
      {"acos", unary<Acos>},
      {"atan", unary<Atan>},
      {"sinh", unary<Sinh>},
      {"cosh", unary<Cosh>},
      {"tanh", unary<Tanh>},
      {"asinh", unary<Asinh>},
      {"acosh", unary<Acosh>},
      {"atanh", unary<Atanh>},
      {"exp2", SNUGRT_FORMULA(1, ir::apply(Pow, {2.0, x[0]}))},
      {"log2", SNUGRT_FORMULA(1, logarithm(x[0], 2))},
      {"log10", SNUGRT_FORMULA(1, logarithm(x[0], 10))},
      {"reciprocal", SNUGRT_FORMULA(1, 1 / x[0])},
      {"square", SNUGRT_FORMULA(1, x[0] * x[0])},
      {"sign", SNUGRT_FORMULA(1, select(ops::is_nan(x[0]), 0, ops::sign(x[0])))},
      {"isnan", SNUGRT_FORMULA(1, ops::is_nan(x[0]))},
      {"isinf", SNUGRT_FORMULA(1, is_infinite(x[0]))},
      {"isfinite", SNUGRT_FORMULA(1, !(is_infinite(x[0]) | ops::is_nan(x[0])))},

      {"add", sum<Add>},
      {"sub", sum<Sub>},
      {"rsub", sum<Sub, 1>},
      {"mul", SNUGRT_ATEN(c.dtype() == DType::Bool ? binary<And>(c) : binary<Mul>(c))},
      {"div true_divide", divide},
      {"floor_divide", SNUGRT_FORMULA(2, floor_quotient(x[0], x[1]))},
      {"remainder", remainder},
      {"fmod", binary<Rem>},
      {"pow", power},
      {"atan2", binary<Atan2>},
      {"minimum", binary<Min>},
      {"maximum", binary<Max>},

      {"eq", comparison<Equal>},
      {"ne", comparison<NotEqual>},
      {"lt", comparison<Less>},
      {"le", comparison<LessEqual>},
      {"gt", comparison<Less, 1>},
      {"ge", comparison<LessEqual, 1>},
      {"logical_not", SNUGRT_ATEN(ops::convert(ops::apply(Not, c[0].as(DType::Bool)), c.dtype()))},
      {"logical_and", logical<And>},
      {"logical_or", logical<Or>},
      {"logical_xor", logical<Xor>},
      {"bitwise_not", SNUGRT_FORMULA(1, c.dtype() == DType::Bool ? !x[0] : x[0] ^ -1)},
      {"bitwise_and __and__", binary<And>},
      {"bitwise_or __or__", binary<Or>},
      {"bitwise_xor __xor__", binary<Xor>},
      {"bitwise_left_shift __lshift__", binary<ShiftLeft>},
      {"bitwise_right_shift __rshift__", binary<ShiftRight>},

      {"where", SNUGRT_ATEN(where(c, c[0], c[1], c[2]))},
      {"masked_fill", SNUGRT_ATEN(where(c, c[1], c[2], c[0]))},
      {"clamp clip hardtanh", SNUGRT_ATEN(clip(c, c[1].as(c.dtype()), c[2].as(c.dtype())))},
      {"clamp_min", SNUGRT_ATEN(clip(c, c[1].as(c.dtype()), {}))},
      {"clamp_max", SNUGRT_ATEN(clip(c, {}, c[1].as(c.dtype())))},

      {"relu", activation<ops::relu>},
      {"relu6", SNUGRT_FORMULA(1, clamp(x[0], 0, 6))},
      {"leaky_relu", SNUGRT_FORMULA(2, ops::leaky_relu(x[0], x[1]))},
      {"prelu", prelu},
      {"elu", elu},
      {"gelu", SNUGRT_FORMULA(1, c[1].text() == "tanh" ? ops::gelu_tanh(x[0]) : ops::gelu(x[0]))},
      {"silu", SNUGRT_FORMULA(1, ops::swish(x[0]))},
      {"mish", activation<ops::mish>},
      {"softplus", softplus},
      {"hardsigmoid", SNUGRT_FORMULA(1, ops::hard_sigmoid(x[0], 1.0 / 6, 0.5))},
      {"hardswish", activation<ops::hard_swish>},
      {"glu", glu},
  };
}

}  // namespace snugrt::aten
