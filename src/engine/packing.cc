#include "engine/packing.h"

#include <algorithm>
#include <numeric>

#include "base/mix.h"

namespace snugrt::engine {
namespace {

template <typename Before>
std::vector<int> sorted_positions(std::span<const Interval> intervals, const Before& before) {
  std::vector<int> order(intervals.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return before(intervals[a], intervals[b]); });
  return order;
}

}  // namespace

IntervalPacker::IntervalPacker(std::span<const Interval> intervals) : intervals_(intervals), rivals_(intervals.size()) {
  std::vector<int> alive;
  for (const int at :
       sorted_positions(intervals, [](const Interval& a, const Interval& b) { return a.first < b.first; })) {
    std::erase_if(alive, [&](int other) { return intervals[other].last < intervals[at].first; });
    std::int64_t bytes = intervals[at].bytes;
    for (const int other : alive) {
      rivals_[other].push_back(at);
      bytes += intervals[other].bytes;
    }
    rivals_[at] = alive;
    comparisons_ += 1 + 2 * std::ssize(alive);
    lower_bound_ = std::max(lower_bound_, bytes);
    alive.push_back(at);
  }
}

// Places each interval in turn at the lowest offset where it fits.
Packing IntervalPacker::pack(const std::vector<int>& order) const {
  Packing packing{std::vector<std::int64_t>(intervals_.size(), -1)};
  std::vector<std::pair<std::int64_t, std::int64_t>> taken;
  for (const int at : order) {
    taken.clear();
    for (const int rival : rivals_[at]) {
      if (packing.offsets[rival] >= 0)
        taken.emplace_back(packing.offsets[rival], packing.offsets[rival] + intervals_[rival].bytes);
    }
    std::sort(taken.begin(), taken.end());
    std::int64_t offset = 0;
    for (const auto& [begin, end] : taken) {
      if (begin >= offset + intervals_[at].bytes) break;
      offset = std::max(offset, end);
    }
    packing.offsets[at] = offset;
    if (offset + intervals_[at].bytes > packing.bytes) {
      packing.bytes = offset + intervals_[at].bytes;
      packing.highest = at;
    }
  }
  return packing;
}

// Starts from largest first. While that misses the bound, whatever ended up on top is placed earlier.
Packing IntervalPacker::search(std::int64_t effort) const {
  constexpr std::int64_t kMaxAttempts = 2000;
  std::vector<int> order =
      sorted_positions(intervals_, [](const Interval& a, const Interval& b) { return a.bytes > b.bytes; });
  Packing best = pack(order);
  Packing current = best;
  const std::int64_t attempts = std::min(kMaxAttempts, effort / comparisons_);
  for (std::int64_t attempt = 0; attempt < attempts && best.bytes > lower_bound_; ++attempt) {
    const auto top = std::find(order.begin(), order.end(), current.highest);
    std::rotate(order.begin() + static_cast<std::ptrdiff_t>(mix(attempt) % (top - order.begin() + 1) / 2), top,
                top + 1);
    current = pack(order);
    if (current.bytes < best.bytes) best = current;
  }
  return best;
}

}  // namespace snugrt::engine
