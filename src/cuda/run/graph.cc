#include "cuda/run/graph.h"

namespace snugrt::cuda {

// Delegating makes the destructor run if a call below throws.
Graph::Graph(std::span<const BoundLaunch> launches, bool dependent) : Graph() {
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
  if (previous != nullptr) SNUGRT_CU(cuGraphInstantiateWithFlags, &executable_, graph_, 0);
}

Graph::~Graph() {
  const CurrentContext current(context_);
  if (executable_ != nullptr) driver().cuGraphExecDestroy(executable_);
  if (graph_ != nullptr) driver().cuGraphDestroy(graph_);
}

void Graph::update(int position, const BoundLaunch& launch) {
  if (launch.empty()) return;
  const CUDA_KERNEL_NODE_PARAMS parameters = launch.node_parameters();
  SNUGRT_CU(cuGraphExecKernelNodeSetParams, executable_, nodes_[position], &parameters);
}

void Graph::upload(CUstream stream) const {
  if (executable_ != nullptr) SNUGRT_CU(cuGraphUpload, executable_, stream);
}

void Graph::replay(CUstream stream) const {
  if (executable_ != nullptr) SNUGRT_CU(cuGraphLaunch, executable_, stream);
}

}  // namespace snugrt::cuda
