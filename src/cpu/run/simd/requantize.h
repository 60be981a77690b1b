#pragma once

#include "cpu/run/requantization.h"
#include "cpu/run/simd/chain.h"

namespace snugrt::cpu {

/// The values of a Requantization, for one block. Absent ones have no data.
struct RequantizeOperands {
  Lanes subtrahend;
  Lanes factor;
  Lanes addend;
  float scale;
  CodeRange codes;
};

/// Rows of less than a chunk are read and written as whole chunks, the first row first.
void requantize(const float* sums, int64_t stride, Extent extent, const RequantizeOperands& operands, ChainOutput out);

}  // namespace snugrt::cpu
