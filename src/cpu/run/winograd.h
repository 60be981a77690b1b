#pragma once

#include "cpu/run/epilogue.h"
#include "cpu/run/image.h"

// 3x3 convolutions by Winograd's method. The filters are transformed a block at a time as they are used, from the same
// panels that the direct method reads: stored transformed, they would take four times the memory and bandwidth.
namespace snugrt::cpu {

/// Whether the method applies to an ungrouped convolution of this image, and should be the faster. With `whole`, the
/// operands are pairs of integers, and it applies only if its result will be exact.
bool winograd_pays(const Image& image, int64_t filters, bool whole);

void convolve_winograd(const Image& image, const std::byte* panels, int64_t filters, bool whole,
                       const Epilogue& epilogue, const Invocation& call);

}  // namespace snugrt::cpu
