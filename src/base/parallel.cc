#include "base/parallel.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

#include "base/cpus.h"

namespace snugrt {

int threads_for_bytes(std::int64_t bytes) {
  constexpr std::int64_t kBytesEach = std::int64_t{32} << 20;
  constexpr int kMost = 8;  // More only contend for the memory bus and the page tables.
  return static_cast<int>(std::clamp<std::int64_t>(bytes / kBytesEach, 1, std::min(usable_cpus(), kMost)));
}

void for_each_in_parallel(std::size_t count, int threads, const std::function<void(std::size_t)>& visit) {
  std::atomic<std::size_t> next = 0;
  std::once_flag failed;
  std::exception_ptr failure;
  const auto work = [&] {
    try {
      for (std::size_t i = next++; i < count; i = next++) visit(i);
    } catch (...) {
      next = count;
      std::call_once(failed, [&] { failure = std::current_exception(); });
    }
  };
  {
    std::vector<std::jthread> helpers;
    while (helpers.size() + 1 < std::min<std::size_t>(threads, count)) helpers.emplace_back(work);
    work();
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace snugrt
