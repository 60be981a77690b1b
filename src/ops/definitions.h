#pragma once

#include <span>

#include "ops/map.h"

namespace snugrt::ops {

/// What a MatMul, Conv or Attention node means, in simpler primitives: the fallback for types and shapes that have no
/// kernel, and the reference in tests. Attention is defined over MatMul; the others over Reduce.
Value definition(const ir::Primitive& primitive, std::span<const Value> inputs, const ir::TensorType& type);

/// A MatMul of E4M3 operands as one of BF16, which holds them exactly: for targets with no fp8 kernel.
Value widened_fp8_product(std::span<const Value> inputs, const ir::TensorType& type);

}  // namespace snugrt::ops
