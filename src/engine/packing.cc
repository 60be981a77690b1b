#include "engine/packing.h"

#include <algorithm>
#include <limits>
#include <map>
#include <numeric>
#include <optional>
#include <set>

#include "base/error.h"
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

std::vector<int> by_first_step(std::span<const Interval> intervals) {
  return sorted_positions(intervals, [](const Interval& a, const Interval& b) { return a.first < b.first; });
}

struct Overlaps {
  std::vector<std::vector<int>> rivals;  // By interval: those that overlap it in time.
  std::int64_t lower_bound = 0;
  std::int64_t comparisons = 1;  // That one packing takes.
};

// Empty if so many are alive together that listing the pairs would outgrow the rest of a build.
std::optional<Overlaps> find_overlaps(std::span<const Interval> intervals) {
  const std::int64_t max_comparisons = (1 << 21) + 256 * std::ssize(intervals);
  Overlaps overlaps{std::vector<std::vector<int>>(intervals.size())};
  std::vector<int> alive;
  for (const int at : by_first_step(intervals)) {
    std::erase_if(alive, [&](int other) { return intervals[other].last < intervals[at].first; });
    std::int64_t bytes = intervals[at].bytes;
    for (const int other : alive) {
      overlaps.rivals[other].push_back(at);
      bytes += intervals[other].bytes;
    }
    overlaps.rivals[at] = alive;
    overlaps.comparisons += 1 + 2 * std::ssize(alive);
    if (overlaps.comparisons > max_comparisons) return std::nullopt;
    overlaps.lower_bound = std::max(overlaps.lower_bound, bytes);
    alive.push_back(at);
  }
  return overlaps;
}

struct Attempt {
  Packing packing;
  int highest = 0;
};

// Places each interval in turn at the lowest offset where it fits.
Attempt pack_in_order(std::span<const Interval> intervals, const Overlaps& overlaps, const std::vector<int>& order) {
  Attempt attempt{{std::vector<std::int64_t>(intervals.size(), -1)}};
  auto& [offsets, bytes] = attempt.packing;
  std::vector<std::pair<std::int64_t, std::int64_t>> taken;
  for (const int at : order) {
    taken.clear();
    for (const int rival : overlaps.rivals[at]) {
      if (offsets[rival] >= 0) taken.emplace_back(offsets[rival], offsets[rival] + intervals[rival].bytes);
    }
    std::sort(taken.begin(), taken.end());
    std::int64_t offset = 0;
    for (const auto& [begin, end] : taken) {
      if (begin >= offset + intervals[at].bytes) break;
      offset = std::max(offset, end);
    }
    offsets[at] = offset;
    if (offset + intervals[at].bytes > bytes) {
      bytes = offset + intervals[at].bytes;
      attempt.highest = at;
    }
  }
  return attempt;
}

// The free stretches of an endless address space.
class Gaps {
 public:
  Gaps() { insert(0, std::numeric_limits<std::int64_t>::max()); }

  // From the smallest gap that has room.
  std::int64_t take(std::int64_t bytes) {
    const auto gap = by_size_.lower_bound({bytes, 0});
    check(gap != by_size_.end(), "the scratch memory does not fit in 64 bits");
    const auto [room, begin] = *gap;
    erase(ends_.find(begin));
    if (room > bytes) insert(begin + bytes, begin + room);
    return begin;
  }

  void give_back(std::int64_t begin, std::int64_t end) {
    if (const auto after = ends_.find(end); after != ends_.end()) {
      end = after->second;
      erase(after);
    }
    if (const auto after = ends_.lower_bound(begin); after != ends_.begin() && std::prev(after)->second == begin) {
      begin = std::prev(after)->first;
      erase(std::prev(after));
    }
    insert(begin, end);
  }

 private:
  using Ends = std::map<std::int64_t, std::int64_t>;

  void insert(std::int64_t begin, std::int64_t end) {
    ends_.emplace(begin, end);
    by_size_.emplace(end - begin, begin);
  }
  void erase(Ends::iterator gap) {
    by_size_.erase({gap->second - gap->first, gap->first});
    ends_.erase(gap);
  }

  Ends ends_;  // By where each begins.
  std::set<std::pair<std::int64_t, std::int64_t>> by_size_;
};

// As an allocator would while the steps run.
Packing pack_in_one_sweep(std::span<const Interval> intervals) {
  Packing packing{std::vector<std::int64_t>(intervals.size())};
  Gaps gaps;
  std::multimap<int, int> alive;  // By last step.
  for (const int at : by_first_step(intervals)) {
    if (intervals[at].bytes == 0) continue;
    for (; !alive.empty() && alive.begin()->first < intervals[at].first; alive.erase(alive.begin())) {
      const int dead = alive.begin()->second;
      gaps.give_back(packing.offsets[dead], packing.offsets[dead] + intervals[dead].bytes);
    }
    packing.offsets[at] = gaps.take(intervals[at].bytes);
    packing.bytes = std::max(packing.bytes, packing.offsets[at] + intervals[at].bytes);
    alive.emplace(intervals[at].last, at);
  }
  return packing;
}

}  // namespace

// Starts from largest first. While that misses the bound, whatever ended up on top is placed earlier.
Packing pack_intervals(std::span<const Interval> intervals, std::int64_t effort) {
  constexpr std::int64_t kMaxAttempts = 2000;
  const std::optional<Overlaps> overlaps = find_overlaps(intervals);
  if (!overlaps) return pack_in_one_sweep(intervals);
  std::vector<int> order =
      sorted_positions(intervals, [](const Interval& a, const Interval& b) { return a.bytes > b.bytes; });
  Attempt current = pack_in_order(intervals, *overlaps, order);
  Packing best = current.packing;
  const std::int64_t attempts = std::min(kMaxAttempts, effort / overlaps->comparisons);
  for (std::int64_t attempt = 0; attempt < attempts && best.bytes > overlaps->lower_bound; ++attempt) {
    const auto top = std::find(order.begin(), order.end(), current.highest);
    std::rotate(order.begin() + static_cast<std::ptrdiff_t>(mix(attempt) % (top - order.begin() + 1) / 2), top,
                top + 1);
    current = pack_in_order(intervals, *overlaps, order);
    if (current.packing.bytes < best.bytes) best = current.packing;
  }
  return best;
}

}  // namespace snugrt::engine
