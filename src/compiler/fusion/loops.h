#pragma once

#include <optional>
#include <vector>

#include "compiler/hints.h"
#include "compiler/kernel.h"

// Changes to a loop kernel's iteration space that leave its result alone.
namespace snugrt::compiler {

/// offset = base + the sum of strides[i] * (loop variable i).
struct Affine {
  Expr base;
  Shape strides;
};

std::optional<Affine> as_affine(const Expr& offset, int variables);

/// The variables from 0 to `variables`, slowest first, as the body's largest load walks memory.
std::vector<int> order_by_loads(const ir::Body& body, const Shape& space, const Hints& hints);

/// Splits each axis that the body divides by a factor of its extent, which makes reshaped accesses affine.
void split_divided_axes(LoopKernel& loop);

/// Orders the axes as memory does, drops those of extent 1 and joins neighbours that every access takes as one.
void simplify_axes(LoopKernel& loop, const Hints& hints);

}  // namespace snugrt::compiler
