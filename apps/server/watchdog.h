#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <mutex>

namespace snugrt::server {

using Clock = std::chrono::steady_clock;

/// Cuts off clients that take too long to send a request or to read an answer. A limit on silence would not do: one
/// byte now and then passes it. Thread-safe.
class Watchdog {
 public:
  class Alarm {
   public:
    /// `expire` is never called after clear or the destructor has returned.
    Alarm(Watchdog& watchdog, std::function<void()> expire) : watchdog_(watchdog), expire_(std::move(expire)) {}
    Alarm(const Alarm&) = delete;
    Alarm& operator=(const Alarm&) = delete;
    ~Alarm() { clear(); }

    /// Starts the time-out afresh.
    void set();
    void clear();

   private:
    friend class Watchdog;
    Watchdog& watchdog_;
    const std::function<void()> expire_;
  };

  explicit Watchdog(Clock::duration timeout) : timeout_(timeout) {}

  void expire_overdue();

 private:
  const Clock::duration timeout_;
  std::recursive_mutex mutex_;  ///< An alarm's expiry may clear it.
  std::map<Alarm*, Clock::time_point> deadlines_;
};

}  // namespace snugrt::server
