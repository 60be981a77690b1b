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

/// By cuda::Operand: a few roundings of a result, or for TF32 the rounding of all the operands.
constexpr std::array<float, 4> kTolerances{3e-3F, 2.5e-2F, 3e-3F, 2e-5F};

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
  Fixture(const Layer& layer, const cuda::Module& reference) : layer_(layer), reference_(reference) {
    const Geometry& geometry = layer.instance.geometry;
    const std::int64_t depth = geometry.k * geometry.taps[0] * geometry.taps[1] * geometry.taps[2];
    for (int slot = 0; slot < kSlots; ++slot) {
      const std::int64_t count = layer.instance.elements.at(slot);
      buffers_.push_back(allocate((count + (slot == kOutput ? kGuardElements : 0)) * element_bytes()));
      addresses_[slot] = buffers_.back().get();
      // Sums come out with a variance of about 1.
      const float scale = slot == kB ? 3 / std::sqrt(static_cast<float>(depth)) : 1;
      launch("fill", count, addresses_[slot], count, geometry.type, std::int64_t{slot}, scale);
    }
    launch("reference", geometry.groups * round_up<std::int64_t>(geometry.m, 8) * round_up<std::int64_t>(geometry.n, 4),
           geometry, addresses_[kA], addresses_[kB], addresses_[kBias], addresses_[kResidual], expected_.get());
  }

  const Layer& layer() const { return layer_; }
  const std::map<engine::BufferId, std::byte*>& addresses() const { return addresses_; }

  void poison_results() const {
    SNUGRT_CU(cuMemsetD8Async, cuda::device_address(addresses_.at(kOutput)), 0xff,
              (results() + kGuardElements) * element_bytes(), nullptr);
  }

  float error() const {
    SNUGRT_CU(cuMemsetD8Async, cuda::device_address(worst_.get()), 0, sizeof(float), nullptr);
    launch("compare", results() + kGuardElements, addresses_.at(kOutput), expected_.get(), results(), kGuardElements,
           layer_.instance.geometry.type, worst_.get());
    float worst = 0;
    SNUGRT_CU(cuMemcpyAsync, cuda::device_address(&worst), cuda::device_address(worst_.get()), sizeof worst, nullptr);
    SNUGRT_CU(cuStreamSynchronize, nullptr);
    return worst;
  }

 private:
  std::int64_t results() const { return layer_.instance.elements[kOutput]; }
  int element_bytes() const { return cuda::bytes_of(layer_.problem.type); }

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

void run_trials(Trials& trials, int reference_module, bool timed, Progress& progress) {
  const cuda::CurrentContext context(cuda::primary_context(0));
  const cuda::Module reference(trials.modules().cubin(reference_module));
  std::unique_ptr<Fixture> fixture;
  for (; progress.next < trials.all().size(); ++progress.next) {
    const Trial& trial = trials.all()[progress.next];
    const Layer& layer = *trial.layer;
    alarm(timed ? 5 : 10);
    if (!fixture || &fixture->layer() != &layer) fixture = std::make_unique<Fixture>(layer, reference);
    const cuda::LaunchTimer launch(trial.launch, trials.modules(), fixture->addresses(),
                                   sym::evaluate(trial.launch.parameters, layer.instance.symbols), nullptr);
    const double estimate = cuda::estimated_microseconds(layer.problem, trial.tactic, trials.gpu());
    fixture->poison_results();
    launch.run(nullptr);
    const double time = timed ? launch.microseconds(trials.gpu(), nullptr, estimate) : 0;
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

int measure(Trials& trials, bool timed) {
  const int reference = trials.modules().add(kReferenceSource);
  trials.modules().compile({&reference, 1});
  // Several copies of this program compile faster than one does, and then take turns on the GPU.
  const std::unique_ptr<FILE, int (*)(FILE*)> turn(std::fopen("/proc/self/exe", "r"), std::fclose);
  check(turn && flock(fileno(turn.get()), LOCK_EX) == 0, "cannot lock the program's file");
  void* const shared = mmap(nullptr, sizeof(Progress), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  check(shared != MAP_FAILED, "cannot map shared memory");
  Progress& progress = *new (shared) Progress;

  for (int crashes = 0; progress.next < trials.all().size() && crashes < kMostCrashes; ++crashes) {
    const int status = in_child([&] { run_trials(trials, reference, timed, progress); });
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
