#include "generate/request.h"

#include <chrono>

#include "snugrt/progress.h"

namespace snugrt::generate {
namespace {

/// It reports now and then, which lets the caller interrupt the wait.
template <typename Ready>
void await(std::condition_variable& signal, std::unique_lock<std::mutex>& lock, Ready ready) {
  while (!signal.wait_for(lock, std::chrono::milliseconds(100), ready)) {
    lock.unlock();
    ProgressScope::report("generating");
    lock.lock();
  }
}

}  // namespace

void Request::append(std::span<const Token> tokens, std::span<const float> logits) {
  const std::lock_guard lock(mutex_);
  result_.tokens.insert(result_.tokens.end(), tokens.begin(), tokens.end());
  result_.logits.insert(result_.logits.end(), logits.begin(), logits.end());
  advanced_.notify_all();
}

void Request::finish(GenerationResult::Reason reason, std::exception_ptr error) {
  const std::lock_guard lock(mutex_);
  result_.reason = reason;
  error_ = std::move(error);
  done_ = true;
  advanced_.notify_all();
  finished_.notify_all();
}

std::optional<Token> Request::next() {
  std::unique_lock lock(mutex_);
  await(advanced_, lock, [&] { return done_ || streamed_ < result_.tokens.size(); });
  if (streamed_ < result_.tokens.size()) return result_.tokens[streamed_++];
  if (error_) std::rethrow_exception(error_);
  return std::nullopt;
}

const GenerationResult& Request::result() {
  std::unique_lock lock(mutex_);
  await(finished_, lock, [&] { return done_; });
  if (error_) std::rethrow_exception(error_);
  return result_;
}

bool Request::done() {
  const std::lock_guard lock(mutex_);
  return done_;
}

}  // namespace snugrt::generate
