#pragma once

#include <optional>
#include <span>

#include "cuda/emit/context.h"

// MatMul and Conv on tensor cores.
namespace snugrt::cuda {

/// Target::legalize for a Conv that is not depthwise.
std::optional<ir::Value> legalize_conv(const ir::Conv& conv, std::span<const ir::Value> inputs,
                                       const ir::TensorType& type);

/// The steps of a MatMulKernel or a ConvKernel.
Steps emit_product(Context& context, const Kernel& kernel);

}  // namespace snugrt::cuda
