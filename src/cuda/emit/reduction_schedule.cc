#include "cuda/emit/reduction_schedule.h"

#include <algorithm>

#include "cuda/emit/schedule.h"
#include "sym/shape.h"

namespace snugrt::cuda {
namespace {

/// Rows up to this long, such as pooling windows, belong to one thread.
constexpr std::int64_t kShortRow = 32;
/// A block that reads more points than this, while multiprocessors idle, is slower than a second launch.
constexpr std::int64_t kMostPointsPerBlock = 1 << 17;

bool runs_down_columns(const compiler::LoopKernel& loop) {
  if (loop.outer.empty()) return false;
  const int outer = static_cast<int>(loop.outer.size());
  const std::vector<ir::Placement> placements = ir::place(loop.body, outer);
  const auto varying_along = [&](int axis) {
    return std::ranges::count_if(contiguous_accesses(loop.body, axis),
                                 [&](ir::Reg r) { return placements[r].varying; });
  };
  return varying_along(outer - 1) >=
         std::max<std::ptrdiff_t>(varying_along(outer + static_cast<int>(loop.inner.size()) - 1), 1);
}

bool rewrites_rows(const compiler::LoopKernel& loop) {
  const std::vector<ir::Placement> placements = ir::place(loop.body, static_cast<int>(loop.outer.size()));
  return std::ranges::any_of(registers_with(loop.body, ir::Code::Store),
                             [&](ir::Reg store) { return placements[store].varying; });
}

Shape in_units(Shape extents, int width) {
  if (!extents.empty()) extents.back() = extents.back() / width;
  return extents;
}

/// Rows too few to fill the GPU, and long enough to pay for a barrier, are each spread over a cluster.
void spread_over_clusters(ReductionSchedule& s, const Gpu& gpu, std::int64_t groups, std::int64_t chunks,
                          bool columns) {
  // Short columns spend more time on combining their warps than on loads.
  const int threads = columns && chunks <= 4096 ? 128 : 256;
  constexpr int kMostBlocks = 8;
  const std::int64_t alone = ceil_div(groups, s.threads / s.team);
  if (!gpu.has_wgmma || alone > gpu.multiprocessors || chunks < (columns ? 1024 : 4096)) return;
  // Eight lanes take whole cache lines, if that leaves enough blocks.
  int lanes = columns ? 8 : 1;
  while (lanes > 2 && 2 * kMostBlocks * ceil_div(groups, lanes) < gpu.multiprocessors / 2) lanes /= 2;
  const std::int64_t clusters = ceil_div(groups, lanes);
  const int blocks = power_of_two_from(gpu.multiprocessors / clusters + 1, kMostBlocks);
  const bool wants_all_blocks = 2 * clusters * blocks <= gpu.multiprocessors &&
                                chunks * s.outer_width * s.inner_width * lanes > kMostPointsPerBlock * blocks;
  if (wants_all_blocks) return;
  s.cluster = blocks;
  s.threads = threads;
  s.team = threads / lanes;
}

}  // namespace

ReductionSchedule schedule_reduction(const Context& context, const compiler::LoopKernel& loop) {
  const int outer = static_cast<int>(loop.outer.size());
  const bool columns = runs_down_columns(loop);
  ReductionSchedule s;
  if (columns) {
    s.outer_width = vector_width(loop.body, outer - 1, loop.outer.back());
    // Each reduction takes up to 2 KiB of static shared memory for each row of a group.
    const std::size_t reductions = registers_with(loop.body, ir::Code::Reduce).size();
    while (s.outer_width > 1 && s.outer_width * reductions > 16) s.outer_width /= 2;
  } else if (!loop.inner.empty()) {
    s.inner_width = vector_width(loop.body, outer + static_cast<int>(loop.inner.size()) - 1, loop.inner.back());
  }
  s.groups = in_units(loop.outer, s.outer_width);
  s.chunks = in_units(loop.inner, s.inner_width);

  const Expr all_chunks = sym::product(s.chunks);
  const bool fixed = all_chunks.is_constant();
  const std::int64_t groups = context.extent(sym::product(s.groups));
  // A row of unknown length may be much longer than its hint.
  const std::int64_t chunks = std::max<std::int64_t>(context.emission.hinted(all_chunks), fixed ? 1 : 128);
  const std::int64_t multiprocessors = context.gpu.multiprocessors;
  const std::int64_t filling_team = ceil_div(multiprocessors * 1024, groups);

  if (fixed && chunks * s.inner_width <= kShortRow && !(columns && rewrites_rows(loop))) {
    s.team = 1;
  } else if (columns) {
    s.team = power_of_two_from(std::min(filling_team, chunks / 4), 256);
  } else {
    s.team = power_of_two_from(std::clamp(filling_team, ceil_div(chunks, 4), chunks), 1024);
  }
  s.threads = std::max(s.team * (columns ? 2 : 1), groups * s.team >= multiprocessors * 512 ? 256 : 64);
  spread_over_clusters(s, context.gpu, groups, chunks, columns);
  s.stride = columns ? s.threads / s.team : 1;

  const int width = s.outer_width * s.inner_width;
  const std::int64_t steps = ceil_div(chunks, s.members());
  const int most_points = std::min(s.team == 1 ? 128 : s.threads > 512 ? 32 : 64, kMostWork / (loop.body.size() + 1));
  s.resident = fixed && steps * width <= std::max(most_points, width);
  s.steps =
      static_cast<int>(s.resident ? steps
                                  : std::clamp<std::int64_t>(most_points / width, 1,
                                                             std::min<std::int64_t>(steps, s.cluster > 1 ? 8 : 4)));

  const int teams = s.threads / s.team;
  const std::int64_t blocks = ceil_div(groups, teams);
  if (s.cluster == 1 && !s.resident && blocks < multiprocessors && chunks * width * teams > kMostPointsPerBlock) {
    s.splits = sym::clamp(all_chunks / (s.team * s.steps), 1, ceil_div(2 * multiprocessors, blocks));
  }
  return s;
}

}  // namespace snugrt::cuda
