#pragma once

#include "cpu/run/product.h"

// Exact products of U8 and I8 that gain from how real activations lie: they skip zeros, and sum small codes as I16.
namespace snugrt::cpu {

/// Whether the method applies to this product of bytes, and a sample of the left operand says that it is the faster.
bool sparse_pays(const ProductSizes& sizes, const LeftOperand& left);

/// The strips of `left` are never in runs.
void multiply_sparse(const ProductSizes& sizes, const LeftOperand& left, const std::byte* panels,
                     const Epilogue& epilogue, const Invocation& call);

}  // namespace snugrt::cpu
