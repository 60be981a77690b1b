#include "engine/scratch_layout.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/error.h"
#include "engine/packing.h"
#include "sym/transform.h"

namespace snugrt::engine {
namespace {

std::int64_t aligned_bytes(const Buffer& buffer, std::span<const std::int64_t> symbols) {
  // Far above any memory, and low enough that sums over all buffers cannot overflow.
  constexpr std::int64_t kMaxBytes = std::int64_t{1} << 44;
  const std::int64_t bytes = sym::evaluate(buffer.bytes, symbols);
  check(bytes >= 0 && bytes <= kMaxBytes, "at these input shapes the result of '{}' would take {} bytes", buffer.name,
        bytes);
  return round_up(bytes, kBufferAlignment);
}

ScratchLayout in_stored_order(const Program& program, std::span<const std::int64_t> symbols) {
  ScratchLayout layout{.offsets = std::vector<std::int64_t>(program.buffers.size())};
  std::vector<std::int64_t> ends(program.buffers.size());
  for (const BufferId id : program.scratch_order) {
    const Buffer& buffer = program.buffers[id];
    for (const BufferId lower : buffer.below) layout.offsets[id] = std::max(layout.offsets[id], ends[lower]);
    ends[id] = layout.offsets[id] + aligned_bytes(buffer, symbols);
    layout.bytes = std::max(layout.bytes, ends[id]);
  }
  return layout;
}

}  // namespace

ScratchLayout lay_out_scratch(const Program& program, std::span<const std::int64_t> symbols) {
  ScratchLayout layout = in_stored_order(program, symbols);
  const std::int64_t bound = scratch_lower_bound(program, symbols).bytes;
  if (layout.bytes <= bound + bound / 50) return layout;

  // Far from the hinted shapes another order may fit better. The search is short beside a run that fills the memory.
  std::vector<Interval> intervals;
  for (const BufferId id : program.scratch_order) {
    const Buffer& buffer = program.buffers[id];
    intervals.push_back({buffer.first_step, buffer.last_step, aligned_bytes(buffer, symbols)});
  }
  const Packing packing = pack_intervals(intervals, 20'000 + bound / 4096);
  if (packing.bytes >= layout.bytes) return layout;
  layout.bytes = packing.bytes;
  for (std::size_t at = 0; at < intervals.size(); ++at) layout.offsets[program.scratch_order[at]] = packing.offsets[at];
  return layout;
}

ScratchPeak scratch_lower_bound(const Program& program, std::span<const std::int64_t> symbols) {
  std::vector<std::pair<int, std::int64_t>> changes;
  for (const BufferId id : program.scratch_order) {
    const Buffer& buffer = program.buffers[id];
    const std::int64_t bytes = aligned_bytes(buffer, symbols);
    changes.emplace_back(buffer.first_step, bytes);
    changes.emplace_back(buffer.last_step + 1, -bytes);
  }
  std::sort(changes.begin(), changes.end());
  ScratchPeak peak;
  std::int64_t alive = 0;
  for (const auto& [step, change] : changes) {
    alive += change;
    if (alive > peak.bytes) peak = {alive, step};
  }
  return peak;
}

}  // namespace snugrt::engine
