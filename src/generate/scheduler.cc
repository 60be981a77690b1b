#include "generate/scheduler.h"

#include <algorithm>
#include <array>
#include <random>

#include "base/error.h"
#include "base/mix.h"
#include "generate/config.h"
#include "snugrt/progress.h"

namespace snugrt::generate {
namespace {

/// Ends a step early.
struct Abandoned {};

std::uint64_t shared_entropy(const Ranks& ranks) {
  std::random_device source;
  std::uint64_t value = std::uniform_int_distribution<std::uint64_t>()(source);
  ranks.share(std::as_writable_bytes(std::span(&value, 1)));
  return value;
}

bool same_everywhere(std::span<const RequestRef> requests, const Ranks& ranks) {
  if (ranks.count() == 1 || requests.empty()) return true;
  std::uint64_t print = 0;
  for (const RequestRef& request : requests) print = mix(print, fingerprint(request->prompt, request->config));
  std::array bounds{static_cast<std::int64_t>(print), static_cast<std::int64_t>(~print)};
  ranks.least(bounds);
  return bounds[0] == ~bounds[1];
}

}  // namespace

Scheduler::Scheduler(Model& model, const Ranks& ranks)
    : model_(model),
      ranks_(ranks),
      admission_(model),
      batch_(model),
      entropy_(shared_entropy(ranks)),
      thread_(&Scheduler::work, this) {}

Scheduler::~Scheduler() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  woken_.notify_one();
  thread_.join();
}

void Scheduler::submit(const std::vector<RequestRef>& requests) {
  for (const RequestRef& request : requests) admission_.require_possible(*request);
  const std::lock_guard lock(mutex_);
  if (stopped_) std::rethrow_exception(stopped_);
  arrivals_.insert(arrivals_.end(), requests.begin(), requests.end());
  woken_.notify_one();
}

void Scheduler::work() {
  try {
    for (;;) {
      receive();
      drop_cancelled();
      advance(admit());
      see_off();
    }
  } catch (...) {
    const std::lock_guard lock(mutex_);
    stopped_ = std::current_exception();
    fail_batch(stopped_);
    queue_.insert(queue_.end(), arrivals_.begin(), arrivals_.end());
    for (const RequestRef& request : queue_) departures_.push_back({.request = request, .error = stopped_});
    for (const auto& [request, reason, error] : departures_) request->finish(reason, error);
  }
}

void Scheduler::receive() {
  std::unique_lock lock(mutex_);
  woken_.wait(lock, [&] { return closing_ || !arrivals_.empty() || !queue_.empty() || batch_.size() > 0; });
  const bool closing = closing_;
  std::array<std::int64_t, 2> agreed{closing ? 0 : 1, std::ssize(arrivals_)};
  lock.unlock();
  ranks_.least(agreed);
  const auto [open, count] = agreed;
  check(open != 0, "{}", closing ? "the generator was closed" : "another rank has closed its generator");

  lock.lock();
  const std::vector<RequestRef> fresh(arrivals_.begin(), arrivals_.begin() + count);
  arrivals_.erase(arrivals_.begin(), arrivals_.begin() + count);
  lock.unlock();
  for (const RequestRef& request : fresh) {
    request->seed = request->config.seed.value_or(entropy_ = mix(entropy_));
    queue_.push_back(request);
  }
  check(same_everywhere(fresh, ranks_), "the ranks were given different requests; each must submit the same ones");
}

void Scheduler::drop_cancelled() {
  std::vector<std::int64_t> wanted;
  wanted.reserve(batch_.size() + queue_.size());
  for (std::size_t at = 0; at < batch_.size(); ++at) wanted.push_back(batch_[at]->cancelled ? 0 : 1);
  for (const RequestRef& request : queue_) wanted.push_back(request->cancelled ? 0 : 1);
  ranks_.least(wanted);
  for (std::size_t at = wanted.size(); at-- > 0;) {
    if (wanted[at] != 0) continue;
    if (at < batch_.size()) {
      departures_.push_back({batch_.remove(at)});
    } else {
      const auto place = queue_.begin() + static_cast<std::ptrdiff_t>(at - batch_.size());
      departures_.push_back({*place});
      queue_.erase(place);
    }
    blocked_ = false;
  }
}

std::int64_t Scheduler::admit() {
  const bool running = batch_.size() > 0;
  if (queue_.empty() || (blocked_ && running)) return 0;
  const std::int64_t available = admission_.available();
  std::array<std::int64_t, 3> agreed{0, admission_.chunk_tokens(available), 1};
  auto& [count, chunk_tokens, has_room] = agreed;
  Demand demand = batch_.demand();
  // Requests in flight wait for one chunk at most between their tokens.
  for (; count < std::ssize(queue_) && (!running || demand.tokens_to_encode < chunk_tokens); ++count) {
    demand.add(*queue_[count], /*encoded=*/false, model_.vocabulary());
    has_room = admission_.fits(demand, available) ? 1 : 0;
    if (has_room == 0) break;
  }
  ranks_.least(agreed);
  blocked_ = has_room == 0;
  if (count == 0 && !running) {
    departures_.push_back({.request = queue_[0], .error = std::make_exception_ptr(admission_.refusal(*queue_[0]))});
    queue_.pop_front();
  }
  for (std::int64_t admitted = 0; admitted < count; ++admitted) {
    batch_.add(std::move(queue_.front()));
    queue_.pop_front();
  }
  return chunk_tokens;
}

void Scheduler::advance(std::int64_t chunk_tokens) {
  if (batch_.size() == 0) return;
  try {
    // Encoding can take minutes on a CPU. Ranks could not agree on where to stop.
    const ProgressScope interruptible([&](const Progress& /*progress*/) {
      if (ranks_.count() == 1 && is_abandoned()) throw Abandoned();
    });
    for (Departure& departure : batch_.advance(chunk_tokens)) {
      departures_.push_back(std::move(departure));
      blocked_ = false;
    }
  } catch (const Abandoned&) {
    return;  // The next turn sees the requests off.
  } catch (const std::exception& error) {
    if (ranks_.count() > 1) ranks_.abort(error.what());
    if (dynamic_cast<const OutOfBudget*>(&error) == nullptr || batch_.size() == 1) {
      return fail_batch(std::current_exception());
    }
    // Something else took the memory that was counted on. The newest request waits for an older one to end.
    queue_.push_front(batch_.remove(batch_.size() - 1));
    blocked_ = true;
  }
}

bool Scheduler::is_abandoned() {
  std::size_t cancelled = 0;
  while (cancelled < batch_.size() && batch_[cancelled]->cancelled) ++cancelled;
  const std::lock_guard lock(mutex_);
  return closing_ || cancelled == batch_.size();
}

void Scheduler::fail_batch(const std::exception_ptr& error) {
  while (batch_.size() > 0) departures_.push_back({.request = batch_.remove(batch_.size() - 1), .error = error});
}

void Scheduler::see_off() {
  // First, so that a caller who has a result finds the memory given back.
  if (batch_.size() == 0 && queue_.empty()) model_.rest();
  for (const auto& [request, reason, error] : std::exchange(departures_, {})) request->finish(reason, error);
}

}  // namespace snugrt::generate
