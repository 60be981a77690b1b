#pragma once

// Several requests as one run: their tensors joined along the first axis.

#include <span>
#include <vector>

#include "snugrt/tensor.h"

namespace snugrt::server {

using Tensors = std::vector<Tensor>;

/// Zero if they differ in it.
std::int64_t rows_of(const Tensors& tensors);

/// They differ at most in their number of rows.
bool can_join(const Tensors& a, const Tensors& b);
Tensors join_rows(std::span<const Tensors* const> parts);
/// Views of some rows. A tensor that does not have `total` rows gives none.
Tensors take_rows(const Tensors& joined, std::int64_t total, std::int64_t first, std::int64_t count);

}  // namespace snugrt::server
