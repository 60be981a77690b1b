#pragma once

#include <span>

#include "cpu/run/simd/lanes.h"

namespace snugrt::cpu {

/// The lanes that a chain keeps in registers at once. Rows that are shorter run at a fraction of the speed.
inline constexpr int64_t kChainLanes = 4 * kChunk;

/// 32-bit lanes, or 8-bit integers, which become I32.
struct ChainInput {
  Lanes lanes;
  DType type;
};

struct ChainOutput {
  std::byte* data;
  int element_bytes = 4;  ///< With 1 or 2, the low bytes of each lane are written.
  int64_t stride = 0;     ///< Of the rows.
  int64_t next = 0;       ///< If not zero, how much further on the next block will write. That is fetched meanwhile.
};

/// Takes `first` through `links`, whose operands are positions in `values`. The columns are whole
/// chunks. A lane may be written where it was read.
void run_chain(ChainInput first, std::span<const Link> links, const Lanes* values, Extent extent, ChainOutput out);

}  // namespace snugrt::cpu
