#include "cpu/run/thread_pool.h"

#include <algorithm>
#include <charconv>
#include <chrono>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "base/cpus.h"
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
  if (text.empty()) return std::min(usable_cpus(), kMaxThreads);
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

/// Returns the first value that is `done`. It spins for a moment, unless told not to, and then sleeps.
template <typename Done, typename MaySpin>
std::uint32_t await(const std::atomic<std::uint32_t>& word, Done done, MaySpin may_spin) {
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  for (int spins = 1;; ++spins) {
    const std::uint32_t value = word.load(std::memory_order_acquire);
    if (done(value)) return value;
    if (spins % 64 != 0) {
      relax();
    } else if (!may_spin() || std::chrono::steady_clock::now() > deadline) {
      word.wait(value);
    }
  }
}

/// The caller opens a job, works on it, closes it, and waits only for the workers that joined in the meantime. So a
/// worker that is asleep or descheduled delays nobody.
///
/// On a busy machine a worker may be put on the caller's own CPU. Neither spins then, which would only keep the other
/// from running.
class Pool {
 public:
  std::atomic<int>& callers() { return callers_; }

  bool try_run(std::int64_t count, int wanted, void (*work)(const void*, Tasks&), const void* context) {
    const int other_callers = std::max(callers_.load(std::memory_order_relaxed) - 1, 0);
    const std::int64_t threads = std::min<std::int64_t>({count, wanted, thread_count() - other_callers});
    if (threads < 2) return false;
    const std::unique_lock turn(turn_, std::try_to_lock);
    if (!turn) return false;
    start_workers(threads - 1);
    for (std::int64_t i = 0, begin = 0; i < threads; ++i) {
      shares_[i].next.store(begin, std::memory_order_relaxed);
      shares_[i].end = begin += count / threads + (i < count % threads ? 1 : 0);
    }
    job_ = {std::span(shares_).first(threads), work, context};
    caller_cpu_.store(current_cpu(), std::memory_order_relaxed);
    crowded_.store(false, std::memory_order_relaxed);
    attendance_.store(kOpen, std::memory_order_release);
    generation_.fetch_add(1);
    generation_.notify_all();
    work_on_job(0);
    if (attendance_.fetch_and(~kOpen, std::memory_order_acq_rel) != kOpen) {
      await(
          attendance_, [](std::uint32_t present) { return present == 0; },
          [this] { return !crowded_.load(std::memory_order_relaxed); });
    }
    if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
    return true;
  }

 private:
  static constexpr std::uint32_t kOpen = 1U << 31;

  struct Job {
    std::span<Tasks::Share> shares;
    void (*work)(const void*, Tasks&);
    const void* context;
  };

  void start_workers(std::int64_t wanted) {
    try {
      for (; workers_ < wanted; ++workers_) std::thread([this, place = workers_ + 1] { serve(place); }).detach();
    } catch (const std::system_error&) {
      // The process is at its limit of threads; those that it has do the work.
    }
  }

  [[noreturn]] void serve(std::size_t place) {
    name_this_thread("snugrt-worker");
    const auto has_own_cpu = [this] { return current_cpu() != caller_cpu_.load(std::memory_order_relaxed); };
    for (std::uint32_t seen = 0;;) {
      seen = await(generation_, [seen](std::uint32_t generation) { return generation != seen; }, has_own_cpu);
      if (!join()) continue;
      if (!has_own_cpu()) crowded_.store(true, std::memory_order_relaxed);
      if (place < job_.shares.size()) work_on_job(place);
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

  void work_on_job(std::size_t place) noexcept {
    try {
      Tasks tasks(job_.shares, place);
      job_.work(job_.context, tasks);
    } catch (...) {
      const std::lock_guard lock(error_mutex_);
      error_ = std::current_exception();
    }
  }

  std::atomic<int> callers_ = 0;
  std::mutex turn_;
  int workers_ = 0;
  std::vector<Tasks::Share> shares_ = std::vector<Tasks::Share>(thread_count());
  std::mutex error_mutex_;
  std::exception_ptr error_;
  alignas(64) std::atomic<std::uint32_t> generation_ = 0;
  std::atomic<std::uint32_t> attendance_ = 0;  ///< kOpen, and the number of workers on the job.
  std::atomic<int> caller_cpu_ = -1;
  std::atomic<bool> crowded_ = false;
  Job job_{};
};

/// Never destroyed, since its threads never end. A forked child has none of them, so it starts a pool of its own.
Pool& pool() {
  static Pool* instance = [] {
    Pool* const first = new Pool;
    call_in_forked_child([] { instance = new Pool; });
    return first;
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

BusyCaller::BusyCaller() : callers_(pool().callers()) { callers_.fetch_add(1, std::memory_order_relaxed); }

BusyCaller::~BusyCaller() { callers_.fetch_sub(1, std::memory_order_relaxed); }

bool try_share(std::int64_t count, int threads, void (*work)(const void*, Tasks&), const void* context) {
  return pool().try_run(count, threads, work, context);
}

}  // namespace snugrt::cpu
