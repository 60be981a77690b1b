#pragma once

#include <span>

#include "cpu/run/simd/lanes.h"

namespace snugrt::cpu {

/// The lanes that a chain keeps in registers at once. Rows that are shorter run at a fraction of the speed.
inline constexpr int64_t kChainLanes = 4 * kChunk;

struct ChainOutput {
  float* data;
  int64_t stride = 0;  ///< Of the rows.
  int64_t next = 0;    ///< If not zero, how much further on the next block will write. That is fetched meanwhile.
};

/// Takes the 32-bit lanes of `first` through `links`, whose operands are positions in `values`. The columns are whole
/// chunks. A lane may be written where it was read.
void run_chain(Lanes first, std::span<const Link> links, const Lanes* values, Extent extent, ChainOutput out);

}  // namespace snugrt::cpu
