#pragma once

#include <span>
#include <unordered_map>
#include <vector>

#include "engine/program.h"
#include "runtime/host_functions.h"

namespace snugrt::runtime {

/// Consecutive steps that only launch kernels, or choose among them. The device gets them as one batch.
struct Segment {
  std::span<const engine::Step> steps;
  /// All that the steps and the scratch layout depend on: symbols, or only a parity, as of a loop's counter.
  std::vector<sym::Expr> dependencies;
};

/// A segment, or a step that needs the host.
struct Task {
  int segment = -1;
  const engine::Step* step = nullptr;  ///< For a segment, its first.
  std::vector<Task> body;              ///< A While's, or an If's first branch.
  std::vector<Task> otherwise;
  Callee callee;
};

/// A program's steps, arranged for running. It points into the program.
struct Schedule {
  /// Without `batch`, each step is a task of its own.
  Schedule(const engine::Program& program, bool batch);

  std::vector<Task> tasks;
  std::vector<Segment> segments;
  std::vector<const engine::Launch*> launches;  ///< In pre-order.
  std::vector<int> launch_steps;                ///< The step number of each.
  std::unordered_map<const engine::Launch*, int> launch_positions;
  std::vector<bool> sized_by_data;  ///< By BufferId: an Allocate step makes it.
};

}  // namespace snugrt::runtime
