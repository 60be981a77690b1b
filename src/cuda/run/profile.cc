#include "cuda/run/profile.h"

#include <algorithm>
#include <cstdint>
#include <memory>

#include "cuda/run/graph.h"

namespace snugrt::cuda {
namespace {

/// What a snug::Stopwatch writes. Both stay zero for an empty launch.
struct Times {
  std::uint64_t start = 0;
  std::uint64_t end = 0;
};

std::vector<Times> run_with_stopwatches(std::vector<BoundLaunch>& launches, bool dependent, CUstream stream) {
  std::vector<Times> times(launches.size());
  const std::size_t bytes = times.size() * sizeof(Times);
  CUdeviceptr on_device = 0;
  SNUGRT_CU(cuMemAlloc, &on_device, bytes);
  const auto free = [](const CUdeviceptr* address) { driver().cuMemFree(*address); };
  const std::unique_ptr<CUdeviceptr, decltype(free)> owner(&on_device);
  for (std::size_t i = 0; i < launches.size(); ++i) launches[i].report_times(on_device + i * sizeof(Times));

  const Graph graph(launches, dependent);
  graph.upload(stream);
  SNUGRT_CU(cuMemsetD8Async, on_device, 0, bytes, stream);
  graph.replay(stream);
  SNUGRT_CU(cuMemcpyAsync, device_address(times.data()), on_device, bytes, stream);
  SNUGRT_CU(cuStreamSynchronize, stream);
  return times;
}

}  // namespace

std::vector<double> time_in_graph(std::vector<BoundLaunch> launches, bool dependent, CUstream stream) {
  if (launches.empty()) return {};
  std::vector<double> seconds;
  std::uint64_t reached = 0;
  for (const auto& [start, end] : run_with_stopwatches(launches, dependent, stream)) {
    if (reached == 0) reached = start;
    seconds.push_back(1e-9 * static_cast<double>(std::max(end, reached) - reached));
    reached = std::max(end, reached);
  }
  return seconds;
}

}  // namespace snugrt::cuda
