#pragma once

#include <optional>
#include <span>

#include "ir/graph_builder.h"
#include "ir/primitives.h"

// Rewrites convolutions into the forms that suit tensor cores.
namespace snugrt::cuda {

/// Target::legalize for a Conv that is not depthwise.
std::optional<ir::Value> legalize_conv(const ir::Conv& conv, std::span<const ir::Value> inputs,
                                       const ir::TensorType& type);

}  // namespace snugrt::cuda
