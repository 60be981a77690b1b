#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace snugrt::engine {

/// Memory that is needed from step `first` to step `last`, inclusive.
struct Interval {
  int first = 0;
  int last = 0;
  std::int64_t bytes = 0;
};

struct Packing {
  std::vector<std::int64_t> offsets;  ///< By interval.
  std::int64_t bytes = 0;
};

/// Gives intervals offsets such that those alive together lie apart: the best packing found in about `effort`
/// comparisons. It stops early at the peak of live bytes.
Packing pack_intervals(std::span<const Interval> intervals, std::int64_t effort);

}  // namespace snugrt::engine
