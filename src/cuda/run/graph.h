#pragma once

#include <span>
#include <vector>

#include "cuda/run/bound_launch.h"

namespace snugrt::cuda {

/// Launches, in order, as a CUDA graph of the current context. It is built node by node and not captured, since a
/// capture restricts what other threads may do meanwhile.
class Graph {
 public:
  /// With `dependent`, each kernel may start while the one before it still runs.
  Graph(std::span<const BoundLaunch> launches, bool dependent);
  ~Graph();
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  /// Gives one launch other parameters, from the next replay on.
  void update(int position, const BoundLaunch& launch);
  /// Does now what would slow the first replay.
  void upload(CUstream stream) const;
  void replay(CUstream stream) const;

 private:
  Graph() = default;

  CUcontext context_ = nullptr;
  CUgraph graph_ = nullptr;  ///< Kept because updates name its nodes.
  CUgraphExec executable_ = nullptr;
  std::vector<CUgraphNode> nodes_;  ///< Null for an empty launch.
};

}  // namespace snugrt::cuda
