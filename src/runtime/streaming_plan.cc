#include "runtime/streaming_plan.h"

#include <algorithm>
#include <set>

#include "base/arithmetic.h"
#include "engine/steps.h"
#include "sym/transform.h"

namespace snugrt::runtime {
namespace {

std::int64_t footprint(const Transfer& transfer) { return round_up(transfer.bytes, engine::kBufferAlignment); }

/// Every constant that a step uses, by first use.
std::vector<Transfer> uses_of(const engine::Program& program) {
  const std::vector<std::int64_t> sizes = constant_sizes(program);
  std::vector<Transfer> uses;
  std::vector<int> positions(sizes.size(), -1);
  for (int step = 0; step < program.steps.size(); ++step) {
    const auto note = [&](engine::BufferId id) {
      const engine::Buffer& buffer = program.buffers[id];
      if (buffer.kind != engine::BufferKind::Constant) return;
      int& position = positions[buffer.index];
      if (position < 0) {
        position = static_cast<int>(uses.size());
        uses.push_back({buffer.index, sizes[buffer.index], step});
      }
      uses[position].last_use = step;
    };
    engine::for_each_step(std::span(&program.steps[step], 1), [&](const auto& s) { engine::for_each_buffer(s, note); });
  }
  return uses;
}

/// Lays the transfers round the window as a ring. False if one would overwrite another that is still needed.
bool place_in_window(StreamingPlan& plan) {
  std::vector<const Transfer*> present;
  std::int64_t offset = 0;
  int after_step = -1;
  for (Transfer& transfer : plan.transfers) {
    if (footprint(transfer) > plan.window_bytes) return false;
    if (offset + footprint(transfer) > plan.window_bytes) offset = 0;
    transfer.offset = offset;
    offset += footprint(transfer);
    std::erase_if(present, [&](const Transfer* earlier) {
      const bool overwritten = earlier->offset < offset && transfer.offset < earlier->offset + footprint(*earlier);
      if (overwritten) after_step = std::max(after_step, earlier->last_use);
      return overwritten;
    });
    if (after_step >= transfer.first_use) return false;
    transfer.after_step = after_step;
    present.push_back(&transfer);
  }
  return true;
}

/// Keeps constants above `largest` resident, and those that would hold up the ring; then as many others as fit, spread
/// evenly over the run so that there is always a copy to overlap with.
std::optional<StreamingPlan> try_plan(const std::vector<Transfer>& uses, std::int64_t allowance, std::int64_t largest,
                                      std::int64_t wanted_window) {
  constexpr int kLongLife = 8;                     // In steps.
  const std::int64_t smallest = allowance / 4096;  // Below this a copy costs more than the room that it saves.
  std::vector<Transfer> candidates;
  std::int64_t candidate_bytes = 0;
  for (const Transfer& use : uses) {
    if (use.bytes > largest || use.bytes <= smallest || use.last_use - use.first_use > kLongLife) {
      allowance -= footprint(use);
    } else {
      candidates.push_back(use);
      candidate_bytes += footprint(use);
    }
  }
  if (allowance < 0) return std::nullopt;
  StreamingPlan plan{.window_bytes = std::min(allowance, wanted_window)};
  plan.window_bytes -= plan.window_bytes % engine::kBufferAlignment;
  const auto share = static_cast<double>(allowance - plan.window_bytes) / static_cast<double>(candidate_bytes + 1);
  double credit = 0;
  for (const Transfer& candidate : candidates) {
    const auto bytes = static_cast<double>(footprint(candidate));
    credit += share * bytes;
    if (credit >= bytes) {
      credit -= bytes;
    } else {
      plan.transfers.push_back(candidate);
    }
  }
  return place_in_window(plan) ? std::optional(plan) : std::nullopt;
}

std::int64_t streamed_bytes(const StreamingPlan& plan) {
  std::int64_t bytes = 0;
  for (const Transfer& transfer : plan.transfers) bytes += transfer.bytes;
  return bytes;
}

}  // namespace

std::vector<std::int64_t> constant_sizes(const engine::Program& program) {
  std::vector<std::int64_t> sizes(program.constants.size());
  for (const engine::Buffer& buffer : program.buffers) {
    if (buffer.kind == engine::BufferKind::Constant) sizes[buffer.index] = sym::evaluate(buffer.bytes, {});
  }
  return sizes;
}

std::optional<StreamingPlan> plan_streaming(const engine::Program& program, std::int64_t allowance) {
  const std::vector<Transfer> uses = uses_of(program);
  std::set<std::int64_t> sizes;
  std::int64_t total = 0;
  for (const Transfer& use : uses) {
    sizes.insert(footprint(use));
    total += footprint(use);
  }
  if (total <= allowance) return StreamingPlan{};

  // A window of several of the largest constants lets copies run well ahead. Among plans with one, the best copies
  // least. Failing those, any plan that fits will do.
  constexpr int kDepth = 4;
  std::optional<StreamingPlan> best;
  std::pair<bool, std::int64_t> best_cost;
  for (const std::int64_t largest : sizes) {
    for (const std::int64_t window : {std::max(kDepth * largest, allowance / 8), allowance}) {
      std::optional<StreamingPlan> plan = try_plan(uses, allowance, largest, window);
      if (!plan) continue;
      const std::pair cost(plan->window_bytes < kDepth * largest, streamed_bytes(*plan));
      if (best && best_cost <= cost) continue;
      best = std::move(plan);
      best_cost = cost;
    }
  }
  return best;
}

}  // namespace snugrt::runtime
