#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "cuda/run/bound_launch.h"

namespace snugrt::cuda {

/// The driver's description of a chain of kernels. It has to outlive the graphs made from it, as their updates name its
/// nodes, so graphs that differ only in parameters share one. It is built node by node and not captured, since a
/// capture restricts what other threads may do meanwhile. Thread-safe.
class GraphOutline {
 public:
  /// In the current context. With `dependent`, each kernel may start while the one before it still runs.
  GraphOutline(std::span<const BoundLaunch> launches, bool dependent);
  ~GraphOutline();
  GraphOutline(const GraphOutline&) = delete;
  GraphOutline& operator=(const GraphOutline&) = delete;

 private:
  friend class Graph;

  GraphOutline() = default;

  CUcontext context_ = nullptr;
  CUgraph graph_ = nullptr;
  std::vector<CUgraphNode> nodes_;  ///< Null for an empty launch.
  std::mutex mutex_;                ///< The driver does not guard a graph's nodes.
};

/// Launches, in order, as a CUDA graph of the current context.
class Graph {
 public:
  /// The launches have the kernels of the outline's, and are empty where those were.
  Graph(std::shared_ptr<GraphOutline> outline, std::span<const BoundLaunch> launches);
  Graph(std::span<const BoundLaunch> launches, bool dependent)
      : Graph(std::make_shared<GraphOutline>(launches, dependent), launches) {}
  ~Graph();
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  /// Gives one launch other parameters, from the next replay on.
  void update(int position, const BoundLaunch& launch);
  /// Does now what would slow the first replay.
  void upload(CUstream stream) const;
  void replay(CUstream stream) const;

 private:
  const std::shared_ptr<GraphOutline> outline_;
  CUgraphExec executable_ = nullptr;  ///< Null if every launch is empty.
};

}  // namespace snugrt::cuda
