#pragma once

#include <vector>

#include "cuda/run/bound_launch.h"

namespace snugrt::cuda {

/// Runs the launches once, as a graph, and gives the seconds by which each ended after all those before it. Events
/// between the kernels would add microseconds to each and keep them from overlapping, so they read the GPU's clock.
std::vector<double> time_in_graph(std::vector<BoundLaunch> launches, bool dependent, CUstream stream);

}  // namespace snugrt::cuda
