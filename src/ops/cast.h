#pragma once

#include <cstdint>

#include "ops/map.h"

// Conversions between all element types, the 8-bit and 4-bit floats included.
namespace snugrt::ops {

enum class PowerOfTwoRounding : std::uint8_t { Up, Down, Nearest };

struct CastOptions {
  /// What is too large for an 8-bit float becomes its largest value; otherwise infinity or, lacking that, NaN.
  bool saturate = true;
  PowerOfTwoRounding rounding = PowerOfTwoRounding::Up;  ///< For F8E8M0.
};

Value cast(Value x, DType dtype, const CastOptions& options = {});

/// A loaded element of type `stored` as a number: minifloats become F32, and all else is unchanged.
Scalar decode(const Scalar& element, DType stored);
/// A number as the bits of the minifloat `stored`, rounded to nearest even.
Scalar encode(const Scalar& number, DType stored, const CastOptions& options = {});

/// The same bits as another type of the same width.
Value bit_cast(Value x, DType dtype);

/// Splits each U8 of the last axis into elements of a type narrower than a byte, low bits first, and keeps `count`.
Value unpack_bits(Value bytes, DType dtype, const Expr& count);

}  // namespace snugrt::ops
