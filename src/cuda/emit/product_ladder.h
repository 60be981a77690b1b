#pragma once

#include <cstdint>
#include <vector>

#include "cuda/emit/product_tactic.h"

namespace snugrt::cuda {

/// A tactic that takes over from the one before when the rows pass `rows`, going away from the hint.
struct Rung {
  std::int64_t rows = 0;
  Tactic tactic;
};

/// The few tactics that keep a product near its best speed from the hinted rows, where it has `usual`, to `end` rows.
std::vector<Rung> ladder(ProductProblem problem, const Tactic& usual, std::int64_t end, const Gpu& gpu);

}  // namespace snugrt::cuda
