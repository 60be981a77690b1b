#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>

namespace snugrt::server {

using Clock = std::chrono::steady_clock;

/// Counts the requests in the server and the bytes that they hold, from first byte in to last byte out. Thread-safe.
class Admission {
 public:
  /// One request's share.
  class Ticket {
   public:
    /// Throws Failure if the server is draining.
    explicit Ticket(Admission& admission);
    Ticket(const Ticket&) = delete;
    Ticket& operator=(const Ticket&) = delete;
    ~Ticket();

    /// Makes the share `bytes`. Throws Failure if that passes the limit while other requests hold some of it.
    void claim(std::int64_t bytes);
    /// Likewise, for bytes that exist already: they only keep later requests out.
    void hold(std::int64_t bytes);

   private:
    Admission& admission_;
    std::int64_t bytes_ = 0;
  };

  struct Load {
    std::int64_t requests = 0;
    std::int64_t bytes = 0;
    std::int64_t refusals = 0;
    bool draining = false;
  };

  explicit Admission(std::int64_t limit_bytes) : limit_bytes_(limit_bytes) {}

  Load load() const;
  void drain();

 private:
  const std::int64_t limit_bytes_;
  mutable std::mutex mutex_;
  Load load_;
};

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
