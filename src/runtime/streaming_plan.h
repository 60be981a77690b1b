#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "engine/program.h"

namespace snugrt::runtime {

/// One constant's way through the window. Steps here are positions in Program::steps.
struct Transfer {
  int constant = 0;
  std::int64_t bytes = 0;
  int first_use = 0;
  int last_use = 0;
  std::int64_t offset = 0;
  /// The copy may start once this step has finished with what lay there before; at -1, when the run starts.
  int after_step = -1;
};

/// Which constants stay off the device, to be copied into a window on it just ahead of their use in each run.
struct StreamingPlan {
  std::vector<Transfer> transfers;  ///< By first use, and so by after_step. Empty if all constants are resident.
  std::int64_t window_bytes = 0;
};

/// The size of each of Program::constants; zero for one that no buffer names.
std::vector<std::int64_t> constant_sizes(const engine::Program& program);

/// A plan whose window and resident constants take at most `allowance`; none if even one step needs more.
std::optional<StreamingPlan> plan_streaming(const engine::Program& program, std::int64_t allowance);

}  // namespace snugrt::runtime
