#pragma once

#include "cpu/run/image.h"
#include "cpu/run/product.h"

// Convolutions in groups of few channels, as in RegNet and ResNeXt. One group's patches take longer to gather than to
// multiply, so those of several neighbours are gathered at once.
namespace snugrt::cpu {

bool has_narrow_groups(const Image& image, const ProductSizes& sizes);

/// The filters are packed F32.
void convolve_narrow_groups(const Image& image, const ProductSizes& sizes, const Product& product,
                            const Invocation& call);

}  // namespace snugrt::cpu
