#pragma once

#include <vector>

#include "cuda/emit/context.h"
#include "cuda/emit/product_problem.h"

namespace snugrt::cuda {

/// Mirrors product::Strided in cuda/kernels/product.cuh.
struct ProductOperand {
  Argument argument;
  Expr offset;
  Expr group;
  Expr line;
  Expr k;
  Shape spatial;
};

/// Mirrors product::Axis in cuda/kernels/product.cuh.
struct ConvAxis {
  Expr input;
  Expr output;
  Expr taps;
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
  Expr pad;
  /// How far past the input's end the last window may start, as an im2col map takes it. Only if it fits TMA.
  std::int64_t upper_corner = 0;
};

/// A MatMulKernel or a ConvKernel in the one form that the kernels take, with its weights repacked.
struct Product {
  Expr groups;
  Expr m;
  Expr n;
  Expr k;
  Expr images;
  std::vector<ConvAxis> axes;
  ProductOperand a;
  ProductOperand b;

  const Kernel* kernel = nullptr;
  const ir::Body* epilogue = nullptr;
  Shape epilogue_extents;
  ProductProblem problem;
  /// Whether to go through the tiles from the last, if A is too large to stay in L2.
  bool backwards = false;
  /// Whether some constant that the epilogue loads varies with the row.
  bool row_constants = false;
  /// Whether a weight of -0 stands for no term at all. See cuda/kernels/product_gaps.cuh.
  bool has_gaps = false;

  Expr taps() const;
  /// From the weights of the first tap to those of the second.
  Expr tap_step() const;
  /// Whether the weights of each tap follow straight on from those of the last.
  bool has_dense_taps() const;
};

/// The result points into `kernel`.
Product analyze_product(Context& context, const Kernel& kernel);

}  // namespace snugrt::cuda
