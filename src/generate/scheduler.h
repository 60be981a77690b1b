#pragma once

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "generate/batch.h"
#include "generate/ranks.h"

namespace snugrt::generate {

/// A thread that, step after step, takes in the requests that have come, admits those that fit, and advances the batch.
///
/// With several ranks each runs a scheduler of its own. They agree on whatever timing or free memory could make differ
/// (what has come, what is cancelled, how many to admit), and all else follows from that.
class Scheduler {
 public:
  /// Both outlive it.
  Scheduler(Model& model, const Ranks& ranks);
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;
  /// Fails the requests that are left.
  ~Scheduler();

  /// Takes all or, if one could never fit, none. Thread-safe.
  void submit(const std::vector<RequestRef>& requests);

 private:
  void work();
  /// Waits while there is nothing to do. Throws Error once this rank or another has closed.
  void receive();
  void drop_cancelled();
  /// Returns the encoder's chunk size.
  std::int64_t admit();
  void advance(std::int64_t chunk_tokens);
  /// No one waits for what the batch is working on.
  bool is_abandoned();
  void fail_batch(const std::exception_ptr& error);
  void see_off();

  Model& model_;
  const Ranks& ranks_;
  const Admission admission_;

  std::mutex mutex_;
  std::condition_variable woken_;
  std::deque<RequestRef> arrivals_;
  bool closing_ = false;
  std::exception_ptr stopped_;

  // The thread's own.
  std::deque<RequestRef> queue_;
  Batch batch_;
  std::vector<Departure> departures_;
  /// Nothing has changed since the head of the queue was found not to fit.
  bool blocked_ = false;
  std::uint64_t entropy_;

  std::thread thread_;
};

}  // namespace snugrt::generate
