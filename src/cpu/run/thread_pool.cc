#include "cpu/run/thread_pool.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

#include "base/error.h"
#include "base/process.h"

namespace snugrt::cpu {
namespace {

constexpr int kMaxThreads = 1024;
/// Long enough to bridge the gap between two kernels of a run, short enough that an idle pool costs nothing.
constexpr std::chrono::microseconds kSpinTime{200};
constexpr double kMinCyclesPerThread = 8000;

int configured_threads() {
  const std::string text = environment_variable("SNUGRT_THREADS");
  if (text.empty()) {
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof(allowed), &allowed) == 0) return CPU_COUNT(&allowed);
    return std::clamp<int>(std::thread::hardware_concurrency(), 1, kMaxThreads);
  }
  int count = 0;
  const char* end = text.data() + text.size();
  check(std::from_chars(text.data(), end, count).ptr == end && count >= 1 && count <= kMaxThreads,
        "SNUGRT_THREADS is '{}', and must be a number from 1 to {}", text, kMaxThreads);
  return count;
}

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#endif
}

/// Spins for a moment, then sleeps. Returns the first value that is `done`.
template <typename Done>
std::uint32_t await(const std::atomic<std::uint32_t>& word, Done done) {
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  for (int spins = 1;; ++spins) {
    const std::uint32_t value = word.load(std::memory_order_acquire);
    if (done(value)) return value;
    if (spins % 128 != 0) {
      relax();
    } else if (std::chrono::steady_clock::now() > deadline) {
      word.wait(value);
    }
  }
}

/// The caller opens a job, works on it, closes it, and waits only for the workers that joined in the meantime. So a
/// worker that is asleep or descheduled delays nobody.
class Pool {
 public:
  /// False if another thread is using the pool.
  bool try_run(Tasks& tasks, void (*work)(const void*, Tasks&), const void* context) {
    const std::unique_lock turn(turn_, std::try_to_lock);
    if (!turn) return false;
    start_workers(std::min<std::int64_t>(thread_count(), tasks.count()) - 1);
    job_ = {&tasks, work, context};
    attendance_.store(kOpen, std::memory_order_release);
    generation_.fetch_add(1);
    generation_.notify_all();
    work_on_job();
    if (attendance_.fetch_and(~kOpen, std::memory_order_acq_rel) != kOpen) {
      await(attendance_, [](std::uint32_t present) { return present == 0; });
    }
    if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
    return true;
  }

 private:
  static constexpr std::uint32_t kOpen = 1U << 31;

  struct Job {
    Tasks* tasks;
    void (*work)(const void*, Tasks&);
    const void* context;
  };

  void start_workers(std::int64_t wanted) {
    try {
      for (; workers_ < wanted; ++workers_) std::thread([this] { serve(); }).detach();
    } catch (const std::system_error&) {
      // The process is at its limit of threads; those that it has do the work.
    }
  }

  [[noreturn]] void serve() {
    pthread_setname_np(pthread_self(), "snugrt-worker");
    for (std::uint32_t seen = 0;;) {
      seen = await(generation_, [seen](std::uint32_t generation) { return generation != seen; });
      if (!join()) continue;
      work_on_job();
      if (attendance_.fetch_sub(1) == 1) attendance_.notify_one();
    }
  }

  bool join() {
    std::uint32_t present = attendance_.load(std::memory_order_relaxed);
    while ((present & kOpen) != 0) {
      if (attendance_.compare_exchange_weak(present, present + 1, std::memory_order_acquire)) return true;
    }
    return false;
  }

  void work_on_job() noexcept {
    try {
      job_.work(job_.context, *job_.tasks);
    } catch (...) {
      const std::lock_guard lock(error_mutex_);
      error_ = std::current_exception();
    }
  }

  std::mutex turn_;
  int workers_ = 0;
  std::mutex error_mutex_;
  std::exception_ptr error_;
  alignas(64) std::atomic<std::uint32_t> generation_ = 0;
  std::atomic<std::uint32_t> attendance_ = 0;  ///< kOpen, and the number of workers on the job.
  Job job_{};
};

/// Never destroyed, since its threads never end. A forked child has none of them, so it starts a pool of its own.
Pool& pool() {
  static Pool* instance = [] {
    pthread_atfork(nullptr, nullptr, [] { instance = new Pool; });
    return new Pool;
  }();
  return *instance;
}

}  // namespace

int thread_count() {
  static const int count = configured_threads();
  return count;
}

int useful_threads(double cycles) {
  return static_cast<int>(std::clamp<double>(cycles / kMinCyclesPerThread, 1, thread_count()));
}

void share_tasks(Tasks& tasks, void (*work)(const void*, Tasks&), const void* context) {
  if (!pool().try_run(tasks, work, context)) work(context, tasks);
}

}  // namespace snugrt::cpu
