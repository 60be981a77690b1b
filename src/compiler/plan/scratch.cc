#include <algorithm>
#include <limits>
#include <numeric>

#include "base/arithmetic.h"
#include "base/mix.h"
#include "compiler/plan/planner.h"
#include "compiler/plan/steps.h"

namespace snugrt::compiler {
namespace {

using engine::BufferId;

// Numbers the steps and records each buffer's first and last.
void find_lifetimes(engine::Program& program, const std::vector<engine::Step>& steps, int& next,
                    std::vector<BufferId>& touched) {
  for (const engine::Step& step : steps) {
    const int position = next++;
    for_each_buffer(step, [&](BufferId id) {
      engine::Buffer& buffer = program.buffers[id];
      buffer.first_step = std::min(buffer.first_step, position);
      buffer.last_step = position;
      touched.push_back(id);
    });
    const std::size_t inside = touched.size();
    for (const auto* list : nested_lists(step)) find_lifetimes(program, *list, next, touched);
    if (!std::holds_alternative<engine::While>(step.action)) continue;
    // What the loop found there must last until its final iteration.
    for (std::size_t at = inside; at < touched.size(); ++at) {
      engine::Buffer& buffer = program.buffers[touched[at]];
      if (buffer.first_step < position) buffer.last_step = next - 1;
    }
  }
}

struct Interval {
  BufferId id;
  int first;
  int last;
  std::int64_t bytes;
  std::vector<int> rivals;  // The intervals that overlap it in time.
};

struct Packing {
  std::vector<std::int64_t> offsets;
  std::int64_t bytes = 0;
  int highest = 0;
};

// Places each interval in turn at the lowest offset where it fits.
Packing pack(const std::vector<Interval>& intervals, const std::vector<int>& order) {
  Packing packing{std::vector<std::int64_t>(intervals.size(), -1)};
  std::vector<std::pair<std::int64_t, std::int64_t>> taken;
  for (const int at : order) {
    taken.clear();
    for (const int rival : intervals[at].rivals) {
      if (packing.offsets[rival] >= 0)
        taken.emplace_back(packing.offsets[rival], packing.offsets[rival] + intervals[rival].bytes);
    }
    std::sort(taken.begin(), taken.end());
    std::int64_t offset = 0;
    for (const auto& [begin, end] : taken) {
      if (begin >= offset + intervals[at].bytes) break;
      offset = std::max(offset, end);
    }
    packing.offsets[at] = offset;
    if (offset + intervals[at].bytes > packing.bytes)
      std::tie(packing.bytes, packing.highest) = std::tuple(offset + intervals[at].bytes, at);
  }
  return packing;
}

// Starts from largest first. While that misses the bound, whatever ended up on top is placed earlier.
Packing search(const std::vector<Interval>& intervals, std::int64_t lower_bound, std::int64_t conflicts) {
  constexpr std::int64_t kMaxAttempts = 2000;
  constexpr std::int64_t kMaxWork = 4'000'000;
  std::vector<int> order(intervals.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return intervals[a].bytes > intervals[b].bytes; });
  Packing best = pack(intervals, order);
  Packing current = best;
  const std::int64_t attempts = std::min(kMaxAttempts, kMaxWork / (conflicts + std::ssize(intervals) + 1));
  for (std::int64_t attempt = 0; attempt < attempts && best.bytes > lower_bound; ++attempt) {
    const auto top = std::find(order.begin(), order.end(), current.highest);
    std::rotate(order.begin() + static_cast<std::ptrdiff_t>(mix(attempt) % (top - order.begin() + 1) / 2), top,
                top + 1);
    current = pack(intervals, order);
    if (current.bytes < best.bytes) best = current;
  }
  return best;
}

}  // namespace

void plan_scratch(engine::Program& program, const Hints& hints) {
  for (engine::Buffer& buffer : program.buffers) buffer.first_step = std::numeric_limits<int>::max();
  int steps = 0;
  std::vector<BufferId> touched;
  find_lifetimes(program, program.steps, steps, touched);

  std::vector<Interval> intervals;
  for (BufferId id = 0; id < std::ssize(program.buffers); ++id) {
    engine::Buffer& buffer = program.buffers[id];
    if (buffer.kind == engine::BufferKind::Scratch) {
      // Never empty, so that offsets order every pair of rivals.
      const std::int64_t bytes = round_up(std::max<std::int64_t>(hints(buffer.bytes), 1), engine::kBufferAlignment);
      intervals.push_back({id, buffer.first_step, buffer.last_step, bytes});
    } else {
      buffer.first_step = buffer.last_step = 0;
    }
  }
  std::stable_sort(intervals.begin(), intervals.end(),
                   [](const Interval& a, const Interval& b) { return a.first < b.first; });
  std::vector<int> alive;
  std::int64_t lower_bound = 0;
  std::int64_t conflicts = 0;
  for (int at = 0; at < std::ssize(intervals); ++at) {
    std::erase_if(alive, [&](int other) { return intervals[other].last < intervals[at].first; });
    std::int64_t bytes = intervals[at].bytes;
    for (const int other : alive) {
      intervals[other].rivals.push_back(at);
      bytes += intervals[other].bytes;
    }
    intervals[at].rivals = alive;
    conflicts += 2 * std::ssize(alive);
    lower_bound = std::max(lower_bound, bytes);
    alive.push_back(at);
  }

  const std::vector<std::int64_t> offsets = search(intervals, lower_bound, conflicts).offsets;
  std::vector<int> upwards(intervals.size());
  std::iota(upwards.begin(), upwards.end(), 0);
  std::stable_sort(upwards.begin(), upwards.end(), [&](int a, int b) { return offsets[a] < offsets[b]; });
  for (const int at : upwards) {
    program.scratch_order.push_back(intervals[at].id);
    for (const int rival : intervals[at].rivals) {
      if (offsets[rival] < offsets[at]) program.buffers[intervals[at].id].below.push_back(intervals[rival].id);
    }
  }
}

}  // namespace snugrt::compiler
