#pragma once

#include <array>
#include <cstdint>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/kernel.h"

namespace snugrt::bench {

/// One MatMul (rank 0) or Conv, with a typical epilogue. Its text is a list such as "m=128,n=768,k=768,bias=1".
struct Case {
  int type = 0;  ///< A cuda::Operand. With E4M3, all but the operands are BF16.
  int groups = 1;
  int m = 1;  ///< In a convolution, the images.
  int n = 1;  ///< Of one group, like k.
  int k = 1;

  int rank = 0;
  int size = 1;  ///< Of the input's first axis. Each later one is `skew` longer.
  int skew = 0;
  int taps = 1;
  int stride = 1;
  int dilation = 1;
  int pad = 0;
  int pad_after = 0;  ///< Beyond `pad`.

  int a_transposed = 0;
  int b_transposed = 0;  ///< Contiguous along N; in a convolution, along the taps.
  int b_variable = 0;
  int gap = 0;      ///< Unused elements after each row of an operand.
  int dynamic = 0;  ///< 1 makes m a symbol; 2 the input's first spatial axis or n as well.

  int bias = 1;
  int residual = 0;
  int activation = 0;  ///< 1 is ReLU and 2 is GELU.

  int alone = 0;  ///< See cuda::ProductProblem.
  int count = 1;  ///< How often a model has it.
};

std::string to_string(const Case& c);
/// Throws Error for an unknown field.
Case parse_case(std::string_view text);
/// Small and ragged.
Case random_case(std::mt19937& random);

/// The buffers of a case's kernel.
enum Slot : std::uint8_t { kA, kB, kBias, kResidual, kOutput, kSlots };

/// Mirrors the struct of the same name in reference.cuh.
struct Geometry {
  std::int64_t a_group, a_line, a_k, a_spatial[3];  // NOLINT(modernize-avoid-c-arrays)
  std::int64_t b_group, b_line, b_k, b_spatial[3];  // NOLINT(modernize-avoid-c-arrays)
  std::int64_t input[3], output[3], taps[3];        // NOLINT(modernize-avoid-c-arrays)
  std::int64_t rank, groups, m, n, k, stride, dilation, pad, type, bias, residual, activation;
};

struct Instance {
  compiler::Kernel kernel;
  std::vector<std::int64_t> symbols;
  std::array<std::int64_t, kSlots> elements{};
  Geometry geometry{};
  double flops = 0;
};

Instance instantiate(const Case& c);

}  // namespace snugrt::bench
