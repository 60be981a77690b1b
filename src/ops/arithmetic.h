#pragma once

#include <limits>

#include "ops/map.h"

// Arithmetic that is more than one row of the scalar table. Operands broadcast.
namespace snugrt::ops {

/// Of base's type; the exponent may be of any. Exact if both are integers.
Value power(Value base, Value exponent);
/// The remainder that takes the divisor's sign, as in Python.
Value floor_mod(Value a, Value b);
/// Either bound may be absent. If they cross, the upper one wins.
Value clip(Value x, Value low, Value high);
/// x * factor, or x itself if the factor is 1.
Value scaled(Value x, double factor);
/// a + b, or a if b is absent.
Value plus_optional(Value a, Value b);

/// Floats as an integer type, clamped to its range.
Value saturate_to(Value x, DType dtype);

/// Float32 in place of a half, for results on the way to a final one; any other type as it is.
DType widened(DType dtype);
Value widen(Value x);
/// A size or a position as a float.
Scalar real(Point& point, const Expr& value, DType type = DType::F32);
inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

}  // namespace snugrt::ops
