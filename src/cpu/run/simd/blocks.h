#pragma once

#include "cpu/run/simd/products.h"

// Products whose right operand stays quantised in blocks; see BlockFormat.
namespace snugrt::cpu {

struct BlockPanels {
  const std::byte* data;
  int64_t panel_bytes;
  BlockFormat format;
};

/// Writes F32 panels of `depth`, which is whole blocks, end to end.
void dequantize_panels(const BlockPanels& b, int64_t depth, int64_t columns, float* out);

/// As multiply_strip, straight from the codes, which wins when there are few rows. The strip is not in runs.
void multiply_blocks(const Strip& a, const BlockPanels& b, int64_t depth, int64_t columns, const Sums& sums);

}  // namespace snugrt::cpu
