#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <mutex>
#include <optional>
#include <span>

#include "snugrt/generator.h"

namespace snugrt::generate {

/// One prompt, and what has come of it. The scheduler's thread writes, and any thread reads.
class Request {
 public:
  Request(Tokens prompt, GenerationConfig config) : prompt(std::move(prompt)), config(std::move(config)) {}

  // For the scheduler.
  void append(std::span<const Token> tokens, std::span<const float> logits = {});
  const Tokens& tokens_so_far() const { return result_.tokens; }
  void finish(GenerationResult::Reason reason, std::exception_ptr error = nullptr);

  // See Generation.
  std::optional<Token> next();
  const GenerationResult& result();
  bool done();

  const Tokens prompt;
  const GenerationConfig config;
  std::uint64_t seed = 0;  ///< The config's, or one that the scheduler drew.
  std::atomic<bool> cancelled = false;

 private:
  std::mutex mutex_;
  std::condition_variable advanced_;
  std::condition_variable finished_;
  GenerationResult result_;
  std::size_t streamed_ = 0;
  bool done_ = false;
  std::exception_ptr error_;
};

}  // namespace snugrt::generate
