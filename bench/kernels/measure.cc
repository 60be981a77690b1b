#include <sys/file.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cmath>
#include <cstdio>
#include <functional>
#include <memory>

#include "base/arithmetic.h"
#include "base/error.h"
#include "cuda/emit/launch_timer.h"
#include "cuda/emit/product_cost.h"
#include "cuda/run/device.h"
#include "sym/shape.h"
#include "trial.h"

namespace snugrt::bench {
namespace {

constexpr const char* kReferenceSource =
#include "reference_generated.inc"
    ;

constexpr std::int64_t kGuardElements = 4096;
constexpr int kMostCrashes = 8;
constexpr double kMostReferenceFlops = 4e9;

/// By cuda::Operand: a few roundings of a result, or for TF32 the rounding of all the operands. Hopper
/// sums E4M3 products with about 14 bits.
constexpr std::array<float, 5> kTolerances{3e-3F, 2.5e-2F, 3e-3F, 2e-5F, 4e-2F};

using DeviceBuffer = std::unique_ptr<std::byte, void (*)(std::byte*)>;

DeviceBuffer allocate(std::int64_t bytes) {
  CUdeviceptr address = 0;
  SNUGRT_CU(cuMemAlloc, &address, std::max<std::int64_t>(bytes, 1));
  return {reinterpret_cast<std::byte*>(address),  // NOLINT(performance-no-int-to-ptr)
          [](std::byte* memory) { cuda::driver().cuMemFree(cuda::device_address(memory)); }};
}

/// A layer's random operands and its expected results, on the device.
class Fixture {
 public:
  Fixture(const Layer& layer, const cuda::Gpu& gpu, const cuda::Module& reference)
      : layer_(layer), reference_(reference) {
    const Geometry& geometry = layer.instance.geometry;
    const std::int64_t depth = geometry.k * geometry.taps[0] * geometry.taps[1] * geometry.taps[2];
    for (int slot = 0; slot < kSlots; ++slot) {
      const int copies = slot == kB ? cuda::LaunchTimer::weight_copies(layer.problem, gpu) : 1;
      const std::int64_t count = layer.instance.elements.at(slot);
      buffers_.push_back(allocate(copies * bytes(slot)));
      addresses_[slot] = buffers_.back().get();
      // Sums come out with a variance of about 1.
      const float scale = slot == kB ? 3 / std::sqrt(static_cast<float>(depth)) : 1;
      for (int copy = 0; copy < copies; ++copy) {
        launch("fill", count, addresses_[slot] + copy * bytes(slot), count, slot <= kB ? geometry.type : result_type(),
               std::int64_t{slot}, scale);
      }
    }
    const std::int64_t sampling = layer.instance.flops > kMostReferenceFlops ? 61 : 1;
    launch("reference", geometry.groups * round_up<std::int64_t>(geometry.m, 8) * round_up<std::int64_t>(geometry.n, 4),
           geometry, addresses_[kA], addresses_[kB], addresses_[kBias], addresses_[kResidual], result_type(), sampling,
           expected_.get());
  }

  const Layer& layer() const { return layer_; }

  cuda::LaunchTimer::Subject subject(const engine::Launch& launch) const {
    return {layer_.problem, launch, sym::evaluate(launch.parameters, layer_.instance.symbols), addresses_, nullptr, kB,
            bytes(kB)};
  }

  void poison_results() const {
    SNUGRT_CU(cuMemsetD8Async, cuda::device_address(addresses_.at(kOutput)), 0xff, bytes(kOutput), nullptr);
  }

  float error() const {
    SNUGRT_CU(cuMemsetD8Async, cuda::device_address(worst_.get()), 0, sizeof(float), nullptr);
    launch("compare", results() + kGuardElements, addresses_.at(kOutput), expected_.get(), results(), kGuardElements,
           result_type(), worst_.get());
    float worst = 0;
    SNUGRT_CU(cuMemcpyAsync, cuda::device_address(&worst), cuda::device_address(worst_.get()), sizeof worst, nullptr);
    SNUGRT_CU(cuStreamSynchronize, nullptr);
    return worst;
  }

 private:
  std::int64_t results() const { return layer_.instance.elements[kOutput]; }
  std::int64_t result_type() const {
    return static_cast<std::int64_t>(layer_.problem.type == cuda::Operand::E4M3 ? cuda::Operand::BF16
                                                                                : layer_.problem.type);
  }
  std::int64_t bytes(int slot) const {
    const std::int64_t count = round_up(layer_.instance.elements.at(slot), kGuardElements) + kGuardElements;
    return count * static_cast<std::int64_t>(size_of(layer_.instance.kernel.arguments[slot].dtype));
  }

  template <typename... Args>
  void launch(const char* entry, std::int64_t threads, Args... args) const {
    constexpr std::int64_t kBlock = 256;
    std::array<void*, sizeof...(Args)> parameters{&args...};
    const CUlaunchConfig config{static_cast<unsigned>(ceil_div(threads, kBlock)), 1, 1, kBlock, 1, 1};
    SNUGRT_CU(cuLaunchKernelEx, &config, reference_.function({.entry = entry}), parameters.data(), nullptr);
  }

  const Layer& layer_;
  const cuda::Module& reference_;
  std::vector<DeviceBuffer> buffers_;
  std::map<engine::BufferId, std::byte*> addresses_;
  DeviceBuffer expected_ = allocate(results() * 4);
  DeviceBuffer worst_ = allocate(4);
};

/// Shared with the child process.
struct Progress {
  std::size_t next = 0;
  int failures = 0;
};

void report(const Trial& trial, double time, double estimate, float error, std::string_view verdict) {
  const Layer& layer = *trial.layer;
  fmt::print("{} {} {} {:.2f} {:.2f} {:.0f} {:.1e} {}\n", layer.model, to_string(layer.description),
             to_string(trial.tactic), time, estimate, time > 0 ? layer.instance.flops / time / 1e6 : 0, error, verdict);
  std::fflush(stdout);
}

void run_trials(Trials& trials, const std::array<int, 2>& helpers, double graph_microseconds, Progress& progress) {
  const bool timed = graph_microseconds > 0;
  const cuda::CurrentContext context(cuda::primary_context(0));
  const cuda::Module reference(trials.modules().cubin(helpers[0]));
  const cuda::LaunchTimer timer(trials.gpu(), trials.modules(), helpers[1], nullptr);
  std::unique_ptr<Fixture> fixture;
  for (; progress.next < trials.all().size(); ++progress.next) {
    const Trial& trial = trials.all()[progress.next];
    const Layer& layer = *trial.layer;
    alarm(timed ? 5 : 60);  // A check may run under a sanitizer.
    if (!fixture || &fixture->layer() != &layer) fixture = std::make_unique<Fixture>(layer, trials.gpu(), reference);
    const cuda::LaunchTimer::Subject subject = fixture->subject(trial.launch);
    const double estimate = cuda::estimated_microseconds(layer.problem, trial.tactic, trials.gpu());
    fixture->poison_results();
    if (!timed) timer.run(subject);
    const double time = timed ? timer.microseconds(subject, estimate, graph_microseconds) : 0;
    const float error = fixture->error();
    const bool right = error <= kTolerances.at(layer.description.type);
    progress.failures += right ? 0 : 1;
    report(trial, time, estimate, error, right ? "ok" : "WRONG");
  }
}

/// The wait status: 0 unless `work` threw or died.
int in_child(const std::function<void()>& work) {
  std::fflush(stdout);
  const pid_t child = fork();
  check(child >= 0, "cannot start a process");
  if (child == 0) {
    try {
      work();
    } catch (const Error& error) {
      fmt::print(stderr, "{}\n", error.what());
      _exit(1);
    }
    _exit(0);
  }
  int status = 0;
  waitpid(child, &status, 0);
  return status;
}

}  // namespace

bool has_gpu_for(const cuda::Gpu& gpu) {
  return in_child([&] { check(cuda::properties_of(0).capability == gpu.capability, "the GPU is of another kind"); }) ==
         0;
}

int measure(Trials& trials, double graph_microseconds) {
  const std::array helpers{trials.modules().add(kReferenceSource), cuda::LaunchTimer::add_spacer(trials.modules())};
  trials.modules().compile(helpers);
  // Several copies of this program compile faster than one does, and then take turns on the GPU.
  const std::unique_ptr<FILE, int (*)(FILE*)> turn(std::fopen("/proc/self/exe", "r"), std::fclose);
  check(turn && flock(fileno(turn.get()), LOCK_EX) == 0, "cannot lock the program's file");
  void* const shared = mmap(nullptr, sizeof(Progress), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  check(shared != MAP_FAILED, "cannot map shared memory");
  Progress& progress = *new (shared) Progress;

  for (int crashes = 0; progress.next < trials.all().size() && crashes < kMostCrashes; ++crashes) {
    const int status = in_child([&] { run_trials(trials, helpers, graph_microseconds, progress); });
    if (progress.next == trials.all().size()) break;
    // The layer's other tactics would probably go the same way.
    const Trial& culprit = trials.all()[progress.next];
    report(culprit, 0, 0, 0, WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM ? "HUNG" : "FAULTED");
    for (; progress.next < trials.all().size() && trials.all()[progress.next].layer == culprit.layer; ++progress.next) {
      ++progress.failures;
    }
  }
  return progress.failures + static_cast<int>(trials.all().size() - progress.next);
}

}  // namespace snugrt::bench
