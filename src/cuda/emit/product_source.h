#pragma once

#include "cuda/emit/product_analysis.h"
#include "cuda/emit/product_tactic.h"

namespace snugrt::cuda {

/// `tactic` must be one of tactics_for(product.problem), or of the same problem at another size.
engine::Launch product_launch(Context& context, const Product& product, const Tactic& tactic);

}  // namespace snugrt::cuda
