#include "cuda/emit/launch_timer.h"

#include <algorithm>
#include <deque>
#include <limits>

#include "cuda/run/event.h"
#include "cuda/run/graph.h"

namespace snugrt::cuda {

LaunchTimer::LaunchTimer(const engine::Launch& launch, const Modules& modules,
                         const std::map<engine::BufferId, std::byte*>& addresses, std::vector<std::int64_t> values,
                         std::uint32_t* fault_word)
    : spec_(decode_launch(launch.code)),
      module_(modules.cubin(spec_.module)),
      function_(module_.function(spec_)),
      values_(std::move(values)),
      fault_word_(fault_word) {
  for (const engine::BufferUse& use : launch.buffers) buffers_.push_back(addresses.at(use.buffer));
}

double LaunchTimer::microseconds(const Gpu& gpu, CUstream stream, double expected) const {
  constexpr double kGraphMicroseconds = 250;
  constexpr int kRounds = 3;
  const int length = static_cast<int>(std::clamp(kGraphMicroseconds / expected, 3.0, 48.0));
  std::vector<BoundLaunch> launches;
  launches.reserve(length);
  for (int i = 0; i < length; ++i) launches.push_back(bind());
  CUcontext context = nullptr;
  SNUGRT_CU(cuCtxGetCurrent, &context);
  const Graph graph(launches, gpu.has_dependent_launch());

  // The first replay warms the caches, and keeps the device busy while the others are queued.
  std::deque<Event> ends;
  for (int round = 0; round <= kRounds; ++round) {
    graph.replay(stream);
    ends.emplace_back(context, true).record(stream);
  }
  ends.back().wait();
  double best = std::numeric_limits<double>::infinity();
  for (int round = 0; round < kRounds; ++round) best = std::min(best, ends[round + 1].seconds_since(ends[round]));
  return best * 1e6 / length;
}

}  // namespace snugrt::cuda
