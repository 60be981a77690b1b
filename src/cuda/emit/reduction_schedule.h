#pragma once

#include "cuda/emit/context.h"

namespace snugrt::cuda {

/// How threads share a LoopKernel with inner axes. A team takes a group of `outer_width` adjacent rows, and deals out
/// their elements among its members in chunks of `inner_width`.
struct ReductionSchedule {
  int outer_width = 1;
  int inner_width = 1;
  int threads = 256;
  int team = 1;
  /// Between a team's members: 1 if rows are contiguous, else the teams of a block, so that neighbours take
  /// neighbouring columns.
  int stride = 1;
  /// The teams of this many blocks, a cluster, act as one.
  int cluster = 1;
  /// The chunks that a member loads at once.
  int steps = 1;
  /// Those are all of its chunks, so the row stays in registers between passes.
  bool resident = false;
  /// Teams of this many blocks share each group of rows. Unless it is 1, each pass is a launch of its own.
  Expr splits = 1;

  Shape groups;  ///< The outer extents, in groups.
  Shape chunks;  ///< The inner extents, in chunks.

  int members() const { return team * cluster; }
};

ReductionSchedule schedule_reduction(const Context& context, const compiler::LoopKernel& loop);

}  // namespace snugrt::cuda
