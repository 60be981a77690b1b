#pragma once

#include <span>

#include "cuda/emit/product_analysis.h"

// The kernel for products of a few rows: see cuda/kernels/product_thin.cuh.
namespace snugrt::cuda {

/// `weights` gives the weight at (n, k) from constant `arguments`, in place of the product's B.
engine::Launch thin_launch(Context& context, const Product& product, std::span<const Argument> arguments,
                           const ir::Body& weights);
/// The same with the product's own B, which must be early and have aligned rows along K.
engine::Launch thin_launch(Context& context, const Product& product);

}  // namespace snugrt::cuda
