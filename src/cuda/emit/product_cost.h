#pragma once

#include <vector>

#include "cuda/emit/product_tactic.h"

namespace snugrt::cuda {

// The constants of the cost model, in cycles and bytes a cycle unless they are plain factors. They were fitted on an
// H100 by `snugrt_kernels fit`, which prints this table.
// clang-format off
#define SNUGRT_COST_CONSTANTS(X) \
  X(launch, 2600)                \
  X(cluster_launch, 100)         \
  X(exposed_start, 1200)         \
  X(late_launch, 100)            \
  X(block_start, 1000)           \
  X(math, 1.15)                  \
  X(math_base, 16)               \
  X(math_per_column, 0.3)        \
  X(lone_consumer, 30)           \
  X(step, 120)                   \
  X(load_rate, 55)               \
  X(load_per_row, 0.5)           \
  X(pixel_per_row, 0.5)          \
  X(l2_rate, 4200)               \
  X(multicast_share, 0.6)        \
  X(latency, 900)                \
  X(early_weights, 0.8)          \
  X(memory_rate, 1600)           \
  X(cached_rate, 2400)           \
  X(staging_rate, 100)           \
  X(exchange_rate, 25)           \
  X(exchange_latency, 400)       \
  X(overlay_latency, 200)        \
  X(epilogue_base, 6)            \
  X(epilogue_effort, 1)          \
  X(epilogue_warps, 2)           \
  X(epilogue_rate, 40)           \
  X(batch_latency, 500)          \
  X(drain, 200)                  \
  X(overlap, 3)                  \
  X(resident_overlap, 2)         \
  X(rounding, 0.9)
// clang-format on

struct CostConstants {
#define SNUGRT_FIELD(name, value) double name = value;
  SNUGRT_COST_CONSTANTS(SNUGRT_FIELD)
#undef SNUGRT_FIELD
};

/// How many of the tactic's clusters (or blocks) run at once.
int concurrent_clusters(const Tactic& tactic, const Gpu& gpu);

/// The time that the kernel adds to a chain of dependent kernels whose weights are not in L2.
double estimated_microseconds(const ProductProblem& problem, const Tactic& tactic, const Gpu& gpu,
                              const CostConstants& constants = {});

/// tactics_for(problem, gpu), the most promising first.
std::vector<Tactic> ranked_tactics(const ProductProblem& problem, const Gpu& gpu);

}  // namespace snugrt::cuda
