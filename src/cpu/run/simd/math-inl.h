// Float functions to within a few units in the last place. Highway's own lack erf and the special cases.
#if defined(SNUGRT_CPU_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SNUGRT_CPU_MATH_INL_H
#undef SNUGRT_CPU_MATH_INL_H
#else
#define SNUGRT_CPU_MATH_INL_H
#endif

#include <limits>

#include "cpu/run/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace snugrt::cpu::HWY_NAMESPACE::math {

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();
/// ln 2 in two parts, the first of which multiplies any exponent exactly.
inline constexpr float kLn2High = 0.693359375F;
inline constexpr float kLn2Low = -2.12194440e-4F;

/// The coefficients rise from the constant term.
template <typename... Rest>
HWY_INLINE Vector polynomial(Vector x, float constant, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return all(constant);
  } else {
    return hn::MulAdd(polynomial(x, rest...), x, all(constant));
  }
}

/// 2^(n + Shift) * e^r for x = n * ln 2 + r. That power of two must be a normal float.
template <int Shift>
HWY_INLINE Vector scaled_exp(Vector x) {
  const Vector rounder = all(0x1.8p23F + 127 + Shift);
  const Vector biased = hn::MulAdd(x, all(1.44269504F), rounder);
  const Vector n = hn::Sub(biased, rounder);
  const Vector r = hn::NegMulAdd(n, all(kLn2Low), hn::NegMulAdd(n, all(kLn2High), x));
  const Vector power = hn::BitCast(Floats(), hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<Floats>(), biased)));
  return hn::Mul(polynomial(r, 1.0F, 1.0F, 0.49999994F, 0.166665211F, 0.041668389F, 0.00836873613F, 0.0013814558F),
                 power);
}

/// For x <= 0. Results under 2^-124 become zero, since arithmetic on subnormals can be a hundred times slower.
HWY_INLINE Vector exp_of_negative(Vector x) {
  const auto vanishes = hn::Lt(x, all(-86.0F));
  return hn::IfThenZeroElse(vanishes, scaled_exp<0>(hn::IfThenZeroElse(vanishes, x)));
}

/// Small results vanish as above.
HWY_INLINE Vector exp(Vector x) {
  const auto vanishes = hn::Lt(x, all(-86.0F));
  const Vector half = scaled_exp<-1>(at_most(hn::IfThenZeroElse(vanishes, x), all(89)));
  return hn::IfThenZeroElse(vanishes, hn::Add(half, half));
}

HWY_INLINE Vector sigmoid(Vector x) {
  const Vector half = scaled_exp<-1>(at_least(at_most(hn::Neg(x), all(89)), all(-80)));
  return hn::Div(all(1), hn::MulAdd(half, all(2), all(1)));
}

/// An odd rational function, fitted for the least relative error and held to [-1, 1].
HWY_INLINE Vector tanh(Vector x) {
  const Vector size = at_most(hn::Abs(x), all(10));
  const Vector square = hn::Mul(size, size);
  const Vector above = polynomial(square, 1.0F, 0.133810297F, 0.00349559193F, 2.06091408e-05F, 1.33547324e-08F);
  const Vector below = polynomial(square, 1.0F, 0.467143446F, 0.025876997F, 0.000328564085F, 7.77658954e-07F);
  return hn::CopySignToAbs(at_most(hn::Div(hn::Mul(size, above), below), all(1)), x);
}

/// Likewise.
HWY_INLINE Vector erf(Vector x) {
  const Vector size = at_most(hn::Abs(x), all(4));
  const Vector square = hn::Mul(size, size);
  const Vector above =
      polynomial(square, 1.12837911F, 0.193545073F, 0.0531017482F, 0.00388334505F, 0.00028456602F, 1.98678345e-06F);
  const Vector below =
      polynomial(square, 1.0F, 0.504857421F, 0.115350008F, 0.0152072534F, 0.00118557166F, 3.74201954e-05F);
  return hn::CopySignToAbs(at_most(hn::Div(hn::Mul(size, above), below), all(1)), x);
}

/// x = 2^n * m with m near 1, and log m = 2 atanh((m - 1) / (m + 1)).
HWY_INLINE Vector log(Vector x) {
  const hn::RebindToSigned<Floats> ints;
  const auto subnormal = hn::Lt(x, all(0x1p-126F));
  const auto bits = hn::BitCast(ints, hn::IfThenElse(subnormal, hn::Mul(hn::Abs(x), all(0x1p23F)), x));
  const auto exponent = hn::ShiftRight<23>(hn::Sub(bits, hn::BitCast(ints, all(0.70710678F))));
  const Vector m = hn::BitCast(Floats(), hn::Sub(bits, hn::ShiftLeft<23>(exponent)));
  const Vector n = hn::Sub(hn::ConvertTo(Floats(), exponent), hn::IfThenElseZero(subnormal, all(23)));
  const Vector s = hn::Div(hn::Sub(m, all(1)), hn::Add(m, all(1)));
  const Vector series = polynomial(hn::Mul(s, s), 2.0F, 2.0F / 3, 2.0F / 5, 2.0F / 7, 2.0F / 9);
  Vector result = hn::MulAdd(n, all(kLn2High), hn::MulAdd(s, series, hn::Mul(n, all(kLn2Low))));
  result = hn::IfThenElse(hn::Lt(x, all(kInfinity)), result, x);
  result = hn::IfThenElse(hn::Eq(x, all(0)), all(-kInfinity), result);
  return hn::IfThenElse(hn::Lt(x, all(0)), all(std::numeric_limits<float>::quiet_NaN()), result);
}

/// Taylor's series, until subtracting 1 from the exponential no longer costs digits.
HWY_INLINE Vector expm1(Vector x) {
  const Vector series = polynomial(x, 1.0F, 1.0F / 2, 1.0F / 6, 1.0F / 24, 1.0F / 120, 1.0F / 720, 1.0F / 5040,
                                   1.0F / 40320, 1.0F / 362880);
  return hn::IfThenElse(hn::Lt(hn::Abs(x), all(0.7F)), hn::Mul(x, series), hn::Sub(exp(x), all(1)));
}

/// The logarithm of the rounded sum, and to first order that of what the rounding lost.
HWY_INLINE Vector log1p(Vector x) {
  const Vector sum = hn::Add(x, all(1));
  const Vector lost = hn::Div(hn::Sub(x, hn::Sub(sum, all(1))), sum);
  return hn::IfThenElse(hn::Eq(sum, all(1)), x, hn::Add(log(sum), hn::IfThenElseZero(hn::Eq(lost, lost), lost)));
}

}  // namespace snugrt::cpu::HWY_NAMESPACE::math
HWY_AFTER_NAMESPACE();

#endif
