#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "engine/program.h"

namespace snugrt::engine {

struct ScratchLayout {
  std::vector<std::int64_t> offsets;  ///< By BufferId; zero for buffers that are not Scratch.
  std::int64_t bytes = 0;
};

/// Where the Scratch buffers lie, given the symbols that the inputs bind.
ScratchLayout lay_out_scratch(const Program& program, std::span<const std::int64_t> symbols);

struct ScratchPeak {
  std::int64_t bytes = 0;  ///< The most that is alive at once: no layout can use less.
  int step = 0;
};

ScratchPeak scratch_lower_bound(const Program& program, std::span<const std::int64_t> symbols);

}  // namespace snugrt::engine
