#pragma once

#include "sym/expr.h"

namespace snugrt::sym {

/// Whether `e`, written out, has more than this many atoms; variables' extents do not count. Expressions share their
/// parts, so that number can double with each operation. This looks at no more than `atoms` of them.
bool is_longer_than(const Expr& e, int atoms);

}  // namespace snugrt::sym
