#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <vector>

#include "snugrt/engine.h"

namespace snugrt::server {

/// Shares one budget among engines: when something does not fit, the least recently used one sleeps. Thread-safe.
class Residency {
 public:
  /// An engine that may be put to sleep whenever it is not in use.
  class Tenant {
   public:
    Tenant(Residency& residency, Engine engine);
    Tenant(const Tenant&) = delete;
    Tenant& operator=(const Tenant&) = delete;
    ~Tenant();

    const Engine& engine() const { return engine_; }
    bool awake() const { return awake_; }
    std::int64_t wakes() const { return wakes_; }

   private:
    friend class Residency;
    Residency& residency_;
    Engine engine_;
    int users_ = 0;
    std::atomic<bool> awake_ = true;
    std::atomic<std::int64_t> wakes_ = 0;
  };

  /// Calls `action` with the tenant, if there is one, awake. While that throws OutOfBudget, others sleep in turn and it
  /// is called again.
  void use(Tenant* tenant, const std::function<void()>& action);
  /// Puts one tenant to sleep, waiting for its run if need be. False if no other than `except` is awake.
  bool make_room(const Tenant* except);

 private:
  void enter(Tenant* tenant);
  void run_and_leave(Tenant* tenant, const std::function<void()>& action);

  /// Held while room is made for one action, so that no other takes it first.
  std::mutex gate_;
  std::mutex mutex_;
  std::condition_variable left_;
  std::vector<Tenant*> tenants_;  ///< The least recently used first.
  int actions_ = 0;               ///< Under way.
};

}  // namespace snugrt::server
