#pragma once

#include <optional>
#include <span>

#include "cpu/run/code.h"
#include "ir/graph_builder.h"

namespace snugrt::cpu {

/// Where a MatMul's or a Conv's weight is a dequantised constant, a product that reads it as it is stored:
/// - If the other operand is dequantised too, a Conv of U8 or I16 by I8, whose F32 sums are then scaled.
/// - Otherwise, a MatMul by I32 [blocks, words, columns]; see BlockFormat.
std::optional<ir::Value> quantized_product(const ir::Primitive& primitive, std::span<const ir::Value> inputs,
                                           const ir::TensorType& type);

/// The format of a right operand with these `blocks` of `words` each.
BlockFormat block_format(std::int64_t depth, std::int64_t blocks, std::int64_t words);

}  // namespace snugrt::cpu
