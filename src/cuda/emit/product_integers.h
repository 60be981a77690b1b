#pragma once

#include <optional>
#include <span>

#include "ir/graph_builder.h"

namespace snugrt::cuda {

/// Where a MatMul or a Conv takes a dequantised input and dequantised constant weights, the product of their 8-bit
/// codes, scaled.
std::optional<ir::Value> integer_product(const ir::Primitive& primitive, std::span<const ir::Value> inputs,
                                         const ir::TensorType& type);

}  // namespace snugrt::cuda
