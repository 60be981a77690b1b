#pragma once

#include <vector>

#include "cuda/emit/product_tactic.h"

namespace snugrt::cuda {

// The constants of the cost model, in cycles and bytes a cycle unless they are plain factors. They were fitted on an
// H100 by `snugrt_kernels fit`, which prints this table.
// clang-format off
#define SNUGRT_COST_CONSTANTS(X) \
  X(launch, 1960)                \
  X(lone_launch, 2400)           \
  X(lone_exposed_start, 41.6)    \
  X(thin_launch, 2010)           \
  X(thin_rate, 49.2)             \
  X(thin_cold_rate, 1400)        \
  X(multicast_share, 1.45)       \
  X(split_share, 1.93)           \
  X(neighbour_share, 1.32)       \
  X(cluster_block, 31.1)         \
  X(unprepared, 1.12)            \
  X(epilogue_drag, 0.0902)       \
  X(tile_overlap, 3.05)          \
  X(memory_overlap, 1.4)         \
  X(epilogue_overlap, 1.42)      \
  X(cluster_launch, 65.9)        \
  X(exposed_start, 50.6)         \
  X(block_start, 552)            \
  X(math, 0.906)                 \
  X(math_base, 16.4)             \
  X(math_per_column, 0.182)      \
  X(lone_consumer, 6.56)         \
  X(step, 136)                   \
  X(load_rate, 212)              \
  X(load_per_row, 0.822)         \
  X(pixel_per_row, 2.03)         \
  X(l2_rate, 8900)               \
  X(latency, 736)                \
  X(early_weights, 0.891)        \
  X(lone_early_weights, 0.328)   \
  X(cold_rate, 1960)             \
  X(cold_latency, 2040)          \
  X(cold_head_start, 351)        \
  X(memory_rate, 2130)           \
  X(cached_rate, 7610)           \
  X(staging_rate, 209)           \
  X(exchange_rate, 13.4)         \
  X(exchange_latency, 228)       \
  X(overlay_latency, 433)        \
  X(epilogue_base, 5.37)         \
  X(epilogue_effort, 0.727)      \
  X(epilogue_warps, 5.42)        \
  X(epilogue_rate, 49)           \
  X(batch_latency, 857)          \
  X(drain, 130)                  \
  X(overlap, 4.82)               \
  X(resident_overlap, 0.269)     \
  X(rounding, 0.503)             \
  X(math_start, 3.1)             \
  X(second_slab, 3.19)           \
  X(load_drag, 0.0409)           \
  X(l2_drag, 0.0443)             \
  X(multicast_step, 24.5)
// clang-format on

struct CostConstants {
#define SNUGRT_FIELD(name, value) double name = value;
  SNUGRT_COST_CONSTANTS(SNUGRT_FIELD)
#undef SNUGRT_FIELD
};

/// Whether the weights are too large for earlier kernels to have brought them into L2.
bool has_cold_weights(const ProductProblem& problem, const Gpu& gpu);

/// How many of the tactic's clusters (or blocks) run at once.
int concurrent_clusters(const Tactic& tactic, const Gpu& gpu);

/// The time that the kernel adds to a chain of dependent kernels.
double estimated_microseconds(const ProductProblem& problem, const Tactic& tactic, const Gpu& gpu,
                              const CostConstants& constants = {});

/// tactics_for(problem, gpu), the most promising first.
std::vector<Tactic> ranked_tactics(const ProductProblem& problem, const Gpu& gpu);

}  // namespace snugrt::cuda
