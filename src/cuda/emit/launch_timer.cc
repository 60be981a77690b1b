#include "cuda/emit/launch_timer.h"

#include <algorithm>
#include <array>
#include <deque>

#include "base/arithmetic.h"
#include "cuda/emit/product_cost.h"
#include "cuda/run/event.h"
#include "cuda/run/graph.h"

namespace snugrt::cuda {
namespace {

// It takes as long as a load, a reduction and a store.
constexpr const char* kSpacerSource = R"(#include "ptx.cuh"
__device__ unsigned cells[128 * 128];
extern "C" __global__ void spacer() {
  ptx::wait_for_previous_kernel();
  ptx::allow_next_kernel();
  unsigned& cell = cells[blockIdx.x * 128 + threadIdx.x];
  unsigned sum = cell;
  for (int i = 0; i < 10; ++i) sum += __shfl_xor_sync(~0U, sum, 1 << i % 5);
  cell = sum;
})";

const LaunchSpec& spacer_spec() {
  static const LaunchSpec spec{.entry = "spacer", .threads = 128, .overlaps = true};
  return spec;
}

class LoadedLaunch {
 public:
  LoadedLaunch(const LaunchTimer::Subject& subject, const Modules& modules)
      : subject_(subject),
        spec_(decode_launch(subject.launch.code)),
        module_(modules.cubin(spec_.module)),
        function_(module_.function(spec_)) {}

  BoundLaunch bind(int weight_copy) const {
    std::vector<std::byte*> buffers;
    for (const engine::BufferUse& use : subject_.launch.buffers) {
      const std::int64_t offset = use.buffer == subject_.weights ? weight_copy * subject_.weight_stride : 0;
      buffers.push_back(subject_.addresses.at(use.buffer) + offset);
    }
    return {spec_, function_, buffers, subject_.values, subject_.fault_word};
  }

 private:
  const LaunchTimer::Subject& subject_;
  LaunchSpec spec_;
  Module module_;
  CUfunction function_;
};

}  // namespace

int LaunchTimer::weight_copies(const ProductProblem& problem, const Gpu& gpu) {
  return has_cold_weights(problem, gpu) ? static_cast<int>(ceil_div(2 * gpu.l2_bytes, problem.weight_bytes())) : 1;
}

int LaunchTimer::add_spacer(Modules& modules) { return modules.add(kSpacerSource); }

LaunchTimer::LaunchTimer(const Gpu& gpu, const Modules& modules, int spacer, CUstream stream)
    : gpu_(gpu), modules_(modules), stream_(stream), spacer_(modules.cubin(spacer)) {
  constexpr int kRepeats = 256;
  std::vector<BoundLaunch> launches;
  launches.reserve(kRepeats);
  for (int i = 0; i < kRepeats; ++i) launches.push_back(bind_spacer());
  spacer_microseconds_ = microseconds(launches) / kRepeats;
}

BoundLaunch LaunchTimer::bind_spacer() const {
  constexpr std::array<std::int64_t, LaunchSpec::kGridValues> kGrid{128, 1, 1};
  return {spacer_spec(), spacer_.function(spacer_spec()), {}, kGrid, nullptr};
}

void LaunchTimer::run(const Subject& subject) const {
  const LoadedLaunch loaded(subject, modules_);
  loaded.bind(0).launch(stream_, false);
  SNUGRT_CU(cuStreamSynchronize, stream_);
}

double LaunchTimer::microseconds(const Subject& subject, double expected, double graph_microseconds) const {
  const LoadedLaunch loaded(subject, modules_);
  const int copies = weight_copies(subject.problem, gpu_);
  const int repeats = round_up(std::max(static_cast<int>(graph_microseconds / (expected + 3)), 3), copies);
  std::vector<BoundLaunch> launches;
  for (int i = 0; i < repeats; ++i) {
    if (subject.problem.alone) launches.push_back(bind_spacer());
    launches.push_back(loaded.bind(i % copies));
  }
  return microseconds(launches) / repeats - (subject.problem.alone ? spacer_microseconds_ : 0);
}

double LaunchTimer::microseconds(const std::vector<BoundLaunch>& launches) const {
  CUcontext context = nullptr;
  SNUGRT_CU(cuCtxGetCurrent, &context);
  const Graph graph(launches, gpu_.has_dependent_launch());

  // The first replay warms the caches, and keeps the device busy while the others are queued.
  std::array<double, 3> seconds{};
  std::deque<Event> ends;
  for (std::size_t round = 0; round <= seconds.size(); ++round) {
    graph.replay(stream_);
    ends.emplace_back(context, true).record(stream_);
  }
  ends.back().wait();
  for (std::size_t round = 0; round < seconds.size(); ++round)
    seconds[round] = ends[round + 1].seconds_since(ends[round]);
  std::ranges::sort(seconds);
  return seconds[1] * 1e6;
}

}  // namespace snugrt::cuda
