#pragma once

#include <string_view>
#include <vector>

#include "ops/map.h"

namespace snugrt::ops {

/// NumPy's einsum, as matrix products taken from left to right.
Value einsum(std::string_view equation, const std::vector<Value>& operands);

/// Of each matrix in the last two axes.
Value determinant(Value x);

}  // namespace snugrt::ops
