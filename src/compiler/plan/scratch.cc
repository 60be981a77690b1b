#include <algorithm>
#include <limits>
#include <map>
#include <numeric>
#include <set>

#include "base/arithmetic.h"
#include "compiler/plan/planner.h"
#include "engine/packing.h"
#include "engine/steps.h"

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

// The highest buffer so far at each step. Listing only those under a new one keeps the plan linear in size.
class Skyline {
 public:
  // Returns the buffers that `id` comes to rest on.
  std::vector<BufferId> cover(const engine::Interval& steps, BufferId id) {
    if (steps.first > steps.last) return {};
    const auto begin = split_at(steps.first);
    const auto end = split_at(steps.last + 1);
    std::set<BufferId> covered;
    for (auto stretch = begin; stretch != end; ++stretch) covered.insert(stretch->second);
    covered.erase(kNone);
    begin->second = id;
    highest_.erase(std::next(begin), end);
    return {covered.begin(), covered.end()};
  }

 private:
  static constexpr BufferId kNone = -1;

  std::map<int, BufferId>::iterator split_at(int step) {
    return highest_.emplace(step, std::prev(highest_.upper_bound(step))->second).first;
  }

  std::map<int, BufferId> highest_{{0, kNone}};  // From each of these steps until the next.
};

}  // namespace

void plan_scratch(engine::Program& program, const Hints& hints) {
  for (engine::Buffer& buffer : program.buffers) buffer.first_step = std::numeric_limits<int>::max();
  int steps = 0;
  std::vector<BufferId> touched;
  find_lifetimes(program, program.steps, steps, touched);

  std::vector<BufferId> ids;
  std::vector<engine::Interval> intervals;
  for (BufferId id = 0; id < std::ssize(program.buffers); ++id) {
    engine::Buffer& buffer = program.buffers[id];
    if (buffer.kind == engine::BufferKind::Scratch) {
      // Never empty, so that offsets order every pair of rivals.
      const std::int64_t bytes = round_up(std::max<std::int64_t>(hints(buffer.bytes), 1), engine::kBufferAlignment);
      ids.push_back(id);
      intervals.push_back({buffer.first_step, buffer.last_step, bytes});
    } else {
      buffer.first_step = buffer.last_step = 0;
    }
  }

  constexpr std::int64_t kEffort = 4'000'000;
  const std::vector<std::int64_t> offsets = engine::pack_intervals(intervals, kEffort).offsets;
  std::vector<int> upwards(intervals.size());
  std::iota(upwards.begin(), upwards.end(), 0);
  std::stable_sort(upwards.begin(), upwards.end(), [&](int a, int b) { return offsets[a] < offsets[b]; });
  Skyline skyline;
  for (const int at : upwards) {
    program.scratch_order.push_back(ids[at]);
    program.buffers[ids[at]].below = skyline.cover(intervals[at], ids[at]);
  }
}

}  // namespace snugrt::compiler
