#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>

#include "cuda/emit/product_analysis.h"
#include "cuda/emit/product_tactic.h"

namespace snugrt::cuda {

struct Tuning {
  /// No round of compiling and timing starts that would probably end later than this. With zero, nothing is tuned.
  double seconds = 0;
  /// Where to keep what was learnt, so that the next build goes on from there. Empty for nowhere.
  std::string cache_dir;
  /// Device memory to time on. If it throws OutOfBudget, that kernel is left to the cost model.
  std::function<std::shared_ptr<std::byte>(std::int64_t bytes)> allocate;
};

/// By to_string(ProductProblem).
using TunedTactics = std::map<std::string, Tactic>;

/// Times the most promising tactics of the products on Gpu::ordinal, and returns the winners.
TunedTactics tune_products(Context& context, std::span<const Product* const> products, const Tuning& tuning);

}  // namespace snugrt::cuda
