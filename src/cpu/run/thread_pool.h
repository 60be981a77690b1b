#pragma once

#include <atomic>
#include <cstdint>

namespace snugrt::cpu {

/// The threads that share a kernel, the caller included: $SNUGRT_THREADS, else the CPUs that the process may use.
int thread_count();

/// Hands out the numbers from 0 to a count, each to one thread.
class Tasks {
 public:
  explicit Tasks(std::int64_t count) : count_(count) {}

  std::int64_t count() const { return count_; }
  bool next(std::int64_t& task) {
    task = next_.fetch_add(1, std::memory_order_relaxed);
    return task < count_;
  }

 private:
  std::int64_t count_;
  alignas(64) std::atomic<std::int64_t> next_ = 0;
};

void share_tasks(Tasks& tasks, void (*work)(const void*, Tasks&), const void* context);

/// How many threads a job of roughly this many cycles can keep busy for longer than it takes to rouse them.
int useful_threads(double cycles);

/// Calls work(tasks) on the caller and, if `threads` exceeds one, on the pool's threads, and waits for them. Each call
/// sets itself up and then takes tasks until none is left. While another run holds the pool, the caller works alone.
template <typename Work>
void parallel(std::int64_t count, int threads, const Work& work) {
  if (count <= 0) return;
  Tasks tasks(count);
  if (count == 1 || threads == 1) return work(tasks);
  share_tasks(tasks, [](const void* context, Tasks& shared) { (*static_cast<const Work*>(context))(shared); }, &work);
}

}  // namespace snugrt::cpu
