#include "ops/arithmetic.h"

#include <cmath>

#include "ops/activations.h"
#include "ops/elementwise.h"

namespace snugrt::ops {
namespace {

std::optional<double> known_number(Value x) {
  const std::vector<ir::Known>* contents = x.graph().contents(x);
  if (contents == nullptr || contents->size() != 1 || !contents->front().number) return std::nullopt;
  return ir::convert(*contents->front().number, ir::register_type(x.dtype()), DType::F64).real();
}

Scalar integer_power(const Scalar& base, const Scalar& exponent) {
  // Beyond 0 to 63 only the bases 0, 1 and -1 have an answer, and for them parity settles it.
  const Scalar bits = select((exponent < 0) | (exponent > 63), (exponent & 1) + 2, exponent);
  Scalar result = constant_like(base, 1);
  Scalar square = base;
  for (int bit = 0; bit < 6; ++bit) {
    result = select(not_equal(bits & (1 << bit), 0), result * square, result);
    square = square * square;
  }
  return select((exponent < 0) & (abs(base) > 1), 0, result);
}

}  // namespace

Value power(Value base, Value exponent) {
  const std::optional<double> known = known_number(exponent);
  const bool real_base = is_float(base.dtype());
  return elementwise(base.dtype(), {base, exponent}, [&](Scalars s) {
    if (known == 1) return s[0];
    if (known == 2) return s[0] * s[0];
    if (known == 3) return s[0] * s[0] * s[0];
    if (!real_base && !is_float(exponent.dtype())) return integer_power(s[0], convert(s[1], DType::I64));
    const Scalar x = real_base ? s[0] : convert(s[0], DType::F64);
    if (known == 0.5) return sqrt(x);
    if (known == -0.5) return ir::apply(Op::Rsqrt, {x});
    if (known == -1) return 1 / x;
    return ir::apply(Op::Pow, {x, convert(s[1], x.type())});
  });
}

Value floor_mod(Value a, Value b) {
  return elementwise(a.dtype(), {a, b}, [](Scalars s) {
    const Scalar remainder = s[0] % s[1];
    const Scalar moved = select(not_equal(remainder, 0) & ((remainder < 0) ^ (s[1] < 0)), remainder + s[1], remainder);
    if (!is_float(remainder.type())) return moved;
    return select(equal(remainder, 0), select(s[1] < 0, -abs(remainder), abs(remainder)), moved);
  });
}

Value clip(Value x, Value low, Value high) {
  if (low) x = apply(Op::Max, x, low);
  return high ? apply(Op::Min, x, high) : x;
}

Value scaled(Value x, double factor) {
  if (factor == 1) return x;
  return unary(x, [&](const Scalar& v) { return (is_float(v.type()) ? v : convert(v, DType::F64)) * factor; });
}

Value plus_optional(Value a, Value b) { return b ? a + b : a; }

Value saturate_to(Value x, DType dtype) {
  const bool is_signed = is_signed_integer(dtype);
  const double end = std::ldexp(1.0, bit_width(dtype) - (is_signed ? 1 : 0));
  return elementwise(dtype, {x}, [&](Scalars s) { return clamp(s[0], is_signed ? -end : 0.0, end - 1); });
}

DType widened(DType dtype) { return is_half(dtype) ? DType::F32 : dtype; }

Value widen(Value x) { return convert(x, widened(x.dtype())); }

Scalar real(Point& point, const Expr& value, DType type) { return convert(point.index(value), type); }

}  // namespace snugrt::ops
