#pragma once

#include <atomic>
#include <cstdint>
#include <span>

namespace snugrt::cpu {

/// The threads that share a kernel, the caller included: $SNUGRT_THREADS, else the CPUs that the process may use.
int thread_count();

/// How many threads a job of roughly this many cycles can keep busy for longer than it takes to rouse them.
int useful_threads(double cycles);

/// One thread's source of task numbers. Each thread starts on a share of its own, in order, so it meets the same part
/// of a tensor in one kernel after another and can fetch ahead. Then it helps with the other shares.
class Tasks {
 public:
  struct alignas(64) Share {
    std::atomic<std::int64_t> next;
    std::int64_t end;
  };

  Tasks(std::span<Share> shares, std::size_t own) : shares_(shares), current_(own), left_(shares.size()) {}

  bool next(std::int64_t& task) {
    for (; left_ > 0; --left_, current_ = (current_ + 1) % shares_.size()) {
      Share& share = shares_[current_];
      if (share.next.load(std::memory_order_relaxed) >= share.end) continue;
      task = share.next.fetch_add(1, std::memory_order_relaxed);
      if (task < share.end) return true;
    }
    return false;
  }

 private:
  std::span<Share> shares_;
  std::size_t current_;
  std::size_t left_;
};

/// Counts its thread as busy with a run. The pool leaves a CPU to each such thread, so concurrent runs do not fight.
class BusyCaller {
 public:
  BusyCaller();
  ~BusyCaller();
  BusyCaller(const BusyCaller&) = delete;
  BusyCaller& operator=(const BusyCaller&) = delete;

 private:
  std::atomic<int>& callers_;
};

/// False, with nothing done, if the pool has no thread to spare.
bool try_share(std::int64_t count, int threads, void (*work)(const void*, Tasks&), const void* context);

/// Calls work(tasks) on up to `threads` threads, the caller among them, and waits for them. Each call sets itself up
/// and then takes tasks until none is left. While another run holds the pool, the caller works alone.
template <typename Work>
void parallel(std::int64_t count, int threads, const Work& work) {
  if (count <= 0) return;
  const auto call = [](const void* context, Tasks& tasks) { (*static_cast<const Work*>(context))(tasks); };
  if (count > 1 && threads > 1 && try_share(count, threads, call, &work)) return;
  Tasks::Share all{0, count};
  Tasks tasks({&all, 1}, 0);
  work(tasks);
}

}  // namespace snugrt::cpu
