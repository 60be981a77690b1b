#pragma once

#include "snugrt/engine.h"

namespace snugrt::cli {

/// What a device sustains on work that suits it best. A kernel's floor is its FLOPs or its bytes at these rates.
struct Rates {
  double flops_per_second = 0;
  double bytes_per_second = 0;
};

/// The type in which the engine multiplies matrices.
DType product_type(const Engine& engine);

/// Times a large square MatMul of `dtype`, and a pass over a tensor larger than any cache.
Rates measure_rates(DType dtype, CompileOptions options);

}  // namespace snugrt::cli
