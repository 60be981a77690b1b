#pragma once

#include <functional>
#include <span>
#include <vector>

#include "ops/map.h"

namespace snugrt::ops {

using Scalars = std::span<const Scalar>;

/// Broadcasts the operands together and applies `function` to their elements.
Value elementwise(DType dtype, const std::vector<Value>& operands, const std::function<Scalar(Scalars)>& function);
/// Keeps x's type.
Value unary(Value x, const std::function<Scalar(const Scalar&)>& function);

/// A row of the scalar table. The operands must have one type.
Value apply(Op op, Value a);
Value apply(Op op, Value a, Value b);
Value where(Value condition, Value if_true, Value if_false);
/// Between any types but minifloats.
Value convert(Value x, DType dtype);

inline Value operator+(Value a, Value b) { return apply(Op::Add, a, b); }
inline Value operator-(Value a, Value b) { return apply(Op::Sub, a, b); }
inline Value operator*(Value a, Value b) { return apply(Op::Mul, a, b); }
inline Value operator/(Value a, Value b) { return apply(Op::Div, a, b); }

}  // namespace snugrt::ops
