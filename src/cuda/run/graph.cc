#include "cuda/run/graph.h"

#include <algorithm>

namespace snugrt::cuda {

// Delegating makes the destructor run if a call below throws.
GraphOutline::GraphOutline(std::span<const BoundLaunch> launches, bool dependent) : GraphOutline() {
  SNUGRT_CU(cuCtxGetCurrent, &context_);
  SNUGRT_CU(cuGraphCreate, &graph_, 0);
  CUgraphEdgeData edge{};
  if (dependent) {
    edge.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC;
    edge.type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
  }
  CUgraphNode previous = nullptr;
  for (const BoundLaunch& launch : launches) {
    CUgraphNode& node = nodes_.emplace_back();
    if (launch.empty()) continue;
    const CUDA_KERNEL_NODE_PARAMS parameters = launch.node_parameters();
    SNUGRT_CU(cuGraphAddKernelNode, &node, graph_, nullptr, 0, &parameters);
    if (const CUlaunchAttribute cluster = cluster_attribute(launch.spec()); cluster.id != CU_LAUNCH_ATTRIBUTE_IGNORE) {
      SNUGRT_CU(cuGraphKernelNodeSetAttribute, node, cluster.id, &cluster.value);
    }
    if (previous != nullptr) SNUGRT_CU(cuGraphAddDependencies, graph_, &previous, &node, &edge, 1);
    previous = node;
  }
}

GraphOutline::~GraphOutline() {
  const CurrentContext current(context_);
  if (graph_ != nullptr) driver().cuGraphDestroy(graph_);
}

Graph::Graph(std::shared_ptr<GraphOutline> outline, std::span<const BoundLaunch> launches)
    : outline_(std::move(outline)) {
  if (std::ranges::all_of(launches, &BoundLaunch::empty)) return;
  const std::lock_guard lock(outline_->mutex_);
  for (std::size_t position = 0; position < launches.size(); ++position) {
    if (launches[position].empty()) continue;
    const CUDA_KERNEL_NODE_PARAMS parameters = launches[position].node_parameters();
    SNUGRT_CU(cuGraphKernelNodeSetParams, outline_->nodes_[position], &parameters);
  }
  SNUGRT_CU(cuGraphInstantiateWithFlags, &executable_, outline_->graph_, 0);
}

Graph::~Graph() {
  const CurrentContext current(outline_->context_);
  if (executable_ != nullptr) driver().cuGraphExecDestroy(executable_);
}

void Graph::update(int position, const BoundLaunch& launch) {
  if (launch.empty()) return;
  const CUDA_KERNEL_NODE_PARAMS parameters = launch.node_parameters();
  const std::lock_guard lock(outline_->mutex_);
  SNUGRT_CU(cuGraphExecKernelNodeSetParams, executable_, outline_->nodes_[position], &parameters);
}

void Graph::upload(CUstream stream) const {
  if (executable_ != nullptr) SNUGRT_CU(cuGraphUpload, executable_, stream);
}

void Graph::replay(CUstream stream) const {
  if (executable_ != nullptr) SNUGRT_CU(cuGraphLaunch, executable_, stream);
}

}  // namespace snugrt::cuda
