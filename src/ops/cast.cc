#include "ops/cast.h"

#include <cmath>
#include <limits>

#include "base/error.h"
#include "ops/activations.h"
#include "ops/arithmetic.h"
#include "ops/elementwise.h"

namespace snugrt::ops {
namespace {

constexpr int kMantissaBits = 23;  // Of float32.
constexpr int kBias = 127;
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

struct Format {
  int exponent_bits;
  int mantissa_bits;
  int bias;
  int largest;  ///< The code of the largest finite value.
  int nan;      ///< The code of NaN, or of what stands in for it.
  bool has_infinity = false;
  bool unsigned_zero = false;  ///< The code of minus zero means NaN.

  int sign_bit() const { return 1 << (exponent_bits + mantissa_bits); }
};

Format format_of(DType dtype) {
  switch (dtype) {
    case DType::F16: return {5, 10, 15, 0x7bff, 0x7e00, true};
    case DType::F8E4M3FN: return {4, 3, 7, 0x7e, 0x7f};
    case DType::F8E4M3FNUZ: return {4, 3, 8, 0x7f, 0x80, false, true};
    case DType::F8E5M2: return {5, 2, 15, 0x7b, 0x7e, true};
    case DType::F8E5M2FNUZ: return {5, 2, 16, 0x7f, 0x80, false, true};
    case DType::F4E2M1: return {2, 1, 1, 0x7, 0x8};
    default: fail("{} is not a small float", name_of(dtype));
  }
}

Scalar as_bits(const Scalar& x) { return x.builder().bitcast(x, DType::I32); }
Scalar from_bits(const Scalar& x) { return x.builder().bitcast(x, DType::F32); }

Scalar decode_bits(const Scalar& code, const Format& format) {
  const Scalar magnitude = code & (format.sign_bit() - 1);
  const Scalar normal =
      from_bits((magnitude << (kMantissaBits - format.mantissa_bits)) + ((kBias - format.bias) << kMantissaBits));
  const Scalar subnormal = convert(magnitude, DType::F32) * std::ldexp(1.0, 1 - format.bias - format.mantissa_bits);
  Scalar value = select(magnitude < (1 << format.mantissa_bits), subnormal, normal);
  if (format.largest + 1 < format.sign_bit()) value = select(magnitude > format.largest, kNaN, value);
  if (format.has_infinity) value = select(equal(magnitude, format.largest + 1), kInfinity, value);
  value = select(equal(code & format.sign_bit(), 0), value, -value);
  return format.unsigned_zero ? select(equal(code, format.nan), kNaN, value) : value;
}

Scalar encode_bits(const Scalar& x, const Format& format, bool saturate) {
  const int dropped = kMantissaBits - format.mantissa_bits;
  const Scalar magnitude = abs(x);
  const Scalar bits = as_bits(magnitude);
  const Scalar rounded = (bits + ((1 << (dropped - 1)) - 1) + ((bits >> dropped) & 1)) >> dropped;
  const Scalar normal = rounded - ((kBias - format.bias) << format.mantissa_bits);
  const Scalar steps = magnitude * std::ldexp(1.0, format.bias - 1 + format.mantissa_bits);
  const Scalar subnormal = convert(ir::apply(Op::Round, {steps}), DType::I32);

  Scalar code = select(magnitude < std::ldexp(1.0, 1 - format.bias), subnormal, normal);
  code = min(code, saturate ? format.largest : format.largest + 1);
  const Scalar with_sign = select(as_bits(x) < 0, code | format.sign_bit(), code);
  return select(is_nan(x), format.nan, format.unsigned_zero ? select(equal(code, 0), 0, with_sign) : with_sign);
}

Scalar decode_power_of_two(const Scalar& code) {
  const Scalar bits = select(equal(code, 0), 1 << (kMantissaBits - 1), code << kMantissaBits);
  return select(equal(code, 0xff), kNaN, from_bits(bits));
}

Scalar encode_power_of_two(const Scalar& x, const CastOptions& options) {
  const int carry = options.rounding == PowerOfTwoRounding::Up        ? (1 << kMantissaBits) - 1
                    : options.rounding == PowerOfTwoRounding::Nearest ? 1 << (kMantissaBits - 1)
                                                                      : 0;
  const Scalar code = (as_bits(abs(x)) + carry) >> kMantissaBits;
  return select(is_nan(x), 0xff, options.saturate ? min(code, 0xfe) : code);
}

Scalar bits_of(const Scalar& x, DType stored) {
  switch (stored) {
    case DType::F64: return x.builder().bitcast(x, DType::I64);
    case DType::F32: return as_bits(x);
    case DType::BF16: return as_bits(x) >> 16;
    case DType::F16: return encode_bits(x, format_of(stored), false);
    default: return x;
  }
}

Scalar value_of_bits(const Scalar& bits, DType stored) {
  switch (stored) {
    case DType::F64: return bits.builder().bitcast(convert(bits, DType::I64), stored);
    case DType::F32: return from_bits(convert(bits, DType::I32));
    case DType::BF16: return from_bits(bits << 16);
    case DType::F16: return decode_bits(bits, format_of(stored));
    default: return is_minifloat(stored) ? convert(bits, DType::I32) & ((1 << bit_width(stored)) - 1) : bits;
  }
}

}  // namespace

Scalar decode(const Scalar& element, DType stored) {
  if (!is_minifloat(stored)) return element;
  return stored == DType::F8E8M0 ? decode_power_of_two(element) : decode_bits(element, format_of(stored));
}

Scalar encode(const Scalar& number, DType stored, const CastOptions& options) {
  const Scalar x = convert(number, DType::F32);
  if (stored == DType::F8E8M0) return encode_power_of_two(x, options);
  return encode_bits(x, format_of(stored), options.saturate || stored == DType::F4E2M1);
}

Value cast(Value x, DType dtype, const CastOptions& options) {
  if (x.dtype() == dtype) return x;
  if (!is_minifloat(x.dtype()) && !is_minifloat(dtype)) return convert(x, dtype);
  return elementwise(dtype, {x}, [&](Scalars s) {
    const Scalar number = decode(s[0], x.dtype());
    return is_minifloat(dtype) ? encode(number, dtype, options) : number;
  });
}

Value bit_cast(Value x, DType dtype) {
  const auto width = [](DType type) { return type == DType::Bool ? 8 : bit_width(type); };
  check(width(x.dtype()) == width(dtype), "{} and {} differ in width", name_of(x.dtype()), name_of(dtype));
  if (x.dtype() == dtype) return x;
  return elementwise(dtype, {x}, [&](Scalars s) { return value_of_bits(bits_of(s[0], x.dtype()), dtype); });
}

Value unpack_bits(Value bytes, DType dtype, const Expr& count) {
  const int bits = bit_width(dtype);
  const int per_byte = 8 / bits;
  Shape shape = bytes.shape();
  shape[bytes.axis(-1)] = count;
  return map(bytes.graph(), dtype, shape, [&](Point& point) {
    Index index = point.at();
    const Scalar shift = convert(point.index(index.back() % per_byte * bits), DType::I32);
    index.back() = index.back() / per_byte;
    return (point.load(bytes, index) >> shift) & ((1 << bits) - 1);
  });
}

}  // namespace snugrt::ops
