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
  int highest = 0;
};

/// Gives intervals offsets such that those alive together lie apart. The intervals must outlive it.
class IntervalPacker {
 public:
  explicit IntervalPacker(std::span<const Interval> intervals);

  /// The intervals that overlap this one in time.
  const std::vector<int>& rivals(int interval) const { return rivals_[interval]; }
  /// The best packing found in about `effort` comparisons. It stops early at the peak of live bytes.
  Packing search(std::int64_t effort) const;

 private:
  Packing pack(const std::vector<int>& order) const;

  std::span<const Interval> intervals_;
  std::vector<std::vector<int>> rivals_;
  std::int64_t lower_bound_ = 0;
  std::int64_t comparisons_ = 1;  ///< That one packing takes.
};

}  // namespace snugrt::engine
