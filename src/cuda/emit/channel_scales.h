#pragma once

#include <optional>
#include <span>

#include "cuda/emit/context.h"

namespace snugrt::cuda {

/// If kernels[position] is a small product whose result the next kernel spreads over pixels, as squeeze-and-excite
/// does with its scales: one kernel for both.
std::optional<Kernel> join_channel_scales(Context& context, std::span<const Kernel> kernels, std::size_t position);

}  // namespace snugrt::cuda
