#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>

#include "failure.h"

namespace snugrt::server {

/// Work that blocks, each piece on a thread of its own. The destructor waits for all of it. Thread-safe.
class Errands {
 public:
  explicit Errands(std::int64_t limit) : limit_(limit) {}
  ~Errands() {
    std::unique_lock lock(mutex_);
    ended_.wait(lock, [&] { return count_ == 0; });
  }

  /// Throws Failure if the limit is reached. `errand` must not throw.
  void start(std::function<void()> errand) {
    const std::lock_guard lock(mutex_);
    if (count_ >= limit_) refuse(Status::Unavailable, "the server is overloaded: {} such requests are open", count_);
    std::thread([this, errand = std::move(errand)]() mutable {
      std::exchange(errand, nullptr)();
      const std::lock_guard end(mutex_);
      --count_;
      ended_.notify_all();
    }).detach();
    ++count_;
  }

  std::int64_t count() const {
    const std::lock_guard lock(mutex_);
    return count_;
  }

 private:
  const std::int64_t limit_;
  mutable std::mutex mutex_;
  std::condition_variable ended_;
  std::int64_t count_ = 0;
};

}  // namespace snugrt::server
