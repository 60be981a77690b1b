#pragma once

#include <vector>

#include "cuda/emit/product_tactic.h"

namespace snugrt::cuda {

// The constants of the cost model, in cycles and bytes a cycle unless they are plain factors. They were fitted on an
// H100 by `snugrt_kernels fit`, which prints this table.
// clang-format off
#define SNUGRT_COST_CONSTANTS(X) \
  X(launch, 1790)                \
  X(lone_launch, 2320)           \
  X(lone_exposed_start, 47.1)    \
  X(thin_launch, 1660)           \
  X(thin_rate, 46.1)             \
  X(thin_cold_rate, 1430)        \
  X(multicast_share, 1.24)       \
  X(split_share, 1.79)           \
  X(neighbour_share, 1.12)       \
  X(cluster_block, 31.2)         \
  X(unprepared, 0.958)           \
  X(epilogue_drag, 0.0889)       \
  X(tile_overlap, 2.19)          \
  X(memory_overlap, 1.56)        \
  X(epilogue_overlap, 1.39)      \
  X(ragged_per_row, 8.05)        \
  X(hot_slab, 31)                \
  X(hot_arrival, 0.164)          \
  X(hot_fetch, 0.159)            \
  X(hot_math, 0.722)             \
  X(hot_rounding, 1.05)          \
  X(cluster_launch, 61.3)        \
  X(exposed_start, 47.8)         \
  X(block_start, 867)            \
  X(math, 0.867)                 \
  X(math_base, 20.6)             \
  X(math_per_column, 0.167)      \
  X(lone_consumer, 7.1)          \
  X(step, 132)                   \
  X(load_rate, 232)              \
  X(load_per_row, 0.571)         \
  X(pixel_per_row, 2.23)         \
  X(l2_rate, 8920)               \
  X(latency, 667)                \
  X(early_weights, 0.429)        \
  X(lone_early_weights, 0.233)   \
  X(cold_rate, 2000)             \
  X(cold_latency, 1470)          \
  X(cold_head_start, 192)        \
  X(memory_rate, 2030)           \
  X(cached_rate, 5970)           \
  X(staging_rate, 189)           \
  X(exchange_rate, 14.1)         \
  X(exchange_latency, 148)       \
  X(overlay_latency, 371)        \
  X(epilogue_base, 5.98)         \
  X(epilogue_effort, 0.49)       \
  X(epilogue_warps, 6)           \
  X(epilogue_rate, 53)           \
  X(batch_latency, 915)          \
  X(drain, 235)                  \
  X(overlap, 3.92)               \
  X(resident_overlap, 0.194)     \
  X(rounding, 0.314)             \
  X(math_start, 3.07)            \
  X(second_slab, 2.89)           \
  X(load_drag, 0.0382)           \
  X(l2_drag, 0.0477)             \
  X(multicast_step, 31.8)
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
