#pragma once

#include <vector>

#include "cuda/emit/product_tactic.h"

namespace snugrt::cuda {

// The constants of the cost model, in cycles and bytes a cycle unless they are plain factors. They were fitted on an
// H100 by `snugrt_kernels fit`, which prints this table.
// clang-format off
#define SNUGRT_COST_CONSTANTS(X) \
  X(launch, 1930)                \
  X(lone_launch, 2400)           \
  X(lone_exposed_start, 50)      \
  X(thin_launch, 2000)           \
  X(thin_rate, 50)               \
  X(thin_cold_rate, 1400)        \
  X(cluster_launch, 52.8)        \
  X(exposed_start, 75.2)         \
  X(block_start, 305)            \
  X(math, 1.05)                  \
  X(math_base, 20.7)             \
  X(math_per_column, 0.209)      \
  X(lone_consumer, 6)            \
  X(step, 89.7)                  \
  X(load_rate, 70)               \
  X(load_per_row, 1.5)           \
  X(pixel_per_row, 2)            \
  X(l2_rate, 5000)               \
  X(latency, 582)                \
  X(early_weights, 0.373)        \
  X(lone_early_weights, 0.8)     \
  X(cold_rate, 1650)             \
  X(cold_latency, 1200)          \
  X(cold_head_start, 1500)       \
  X(memory_rate, 3230)           \
  X(cached_rate, 2520)           \
  X(staging_rate, 188)           \
  X(exchange_rate, 18.5)         \
  X(exchange_latency, 217)       \
  X(overlay_latency, 633)        \
  X(epilogue_base, 4.13)         \
  X(epilogue_effort, 0.977)      \
  X(epilogue_warps, 5.02)        \
  X(epilogue_rate, 33.3)         \
  X(batch_latency, 405)          \
  X(drain, 127)                  \
  X(overlap, 4.89)               \
  X(resident_overlap, 0.638)     \
  X(rounding, 0.713)             \
  X(math_start, 8)               \
  X(second_slab, 4)              \
  X(load_drag, 0.05)             \
  X(l2_drag, 0.05)               \
  X(multicast_step, 10)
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
