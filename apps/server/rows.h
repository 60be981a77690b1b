#pragma once

// Several requests as one run: their tensors joined along the first axis.

#include <functional>
#include <span>
#include <vector>

#include "snugrt/tensor.h"

namespace snugrt::server {

using Tensors = std::vector<Tensor>;

inline std::int64_t rows_of(const Tensors& tensors) { return tensors[0].shape()[0]; }

/// They differ at most in their number of rows.
bool can_join(const Tensors& a, const Tensors& b);
Tensors join_rows(std::span<const Tensors* const> parts);
/// Views of some rows. A tensor that does not have `total` rows gives none.
Tensors take_rows(const Tensors& joined, std::int64_t total, std::int64_t first, std::int64_t count);

/// Runs `sample` and other inputs of its shape, apart and together, and says whether that made no difference. An axis
/// that looks like a batch may be a sequence, or one that the model normalises over. Throws if the sample cannot tell.
bool rows_are_independent(const Tensors& sample, const std::function<Tensors(const Tensors&)>& run);

}  // namespace snugrt::server
