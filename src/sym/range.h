#pragma once

#include <limits>

#include "sym/expr.h"

// Interval arithmetic. A bound at a limit of int64 stands for infinity.
namespace snugrt::sym {

inline constexpr Range kUnbounded{std::numeric_limits<std::int64_t>::min(), std::numeric_limits<std::int64_t>::max()};

Range operator+(Range a, Range b);
Range operator*(Range a, Range b);
/// The range of the atom that has these operands.
Range atom_range(AtomKind kind, const Expr& left, const Expr& right);

}  // namespace snugrt::sym
