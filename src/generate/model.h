#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "generate/choice.h"
#include "generate/kv_cache.h"
#include "generate/pass.h"

namespace snugrt::generate {

/// The size of a decoding step.
struct Load {
  std::int64_t sequences = 0;
  std::int64_t past = 0;  ///< The longest, as is the next.
  std::int64_t source = 0;
  std::int64_t edits = 0;
  std::int64_t ranking_sequences = 0;
  std::int64_t showing_sequences = 0;
  Appetite appetite;  ///< The largest.

  void add(std::int64_t count, std::int64_t own_past, std::int64_t own_source, const Appetite& own);
};

/// The two engines of import/hf/model.h and their cache, on one stream. Not thread-safe.
class Model {
 public:
  struct Prompt {
    std::span<const Token> tokens;
    std::span<const Row> rows;
  };
  struct Sequence {
    Question question;
    std::span<const Row> past;  ///< Oldest first. The step writes the last.
    std::span<const Row> source;
  };

  Model(const Engine& encoder, const Engine& decoder, runtime::ManagedDevice& device, std::int64_t vocabulary);
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;
  ~Model();

  /// What the engines should be tuned for.
  static Shapes encoder_shapes(std::int64_t tokens);
  static Shapes decoder_shapes(const Load& load);

  /// Only queues the work.
  void encode(std::span<const Prompt> prompts);
  /// The answers last until the next call of any method.
  std::vector<Answer> step(std::span<const Sequence> sequences);
  /// Frees all but the weights.
  void rest();
  /// What rest would free.
  std::int64_t held_bytes() const { return cache_.bytes() + encoder_.held_bytes() + decoder_.held_bytes(); }

  // The rest are thread-safe.
  std::int64_t encoder_scratch(std::int64_t tokens) { return encoder_.footprint(encoder_shapes(tokens)).scratch; }
  /// What it takes, beside the weights and the cache, to encode this many tokens at once and run such a step.
  std::int64_t run_bytes(std::int64_t tokens, const Load& load);
  std::int64_t capacity_bytes() const { return capacity_bytes_; }
  std::int64_t weights_bytes() const { return weights_bytes_; }
  std::int64_t vocabulary() const { return vocabulary_; }
  KvCache& cache() { return cache_; }
  runtime::ManagedDevice& device() const { return device_; }

 private:
  Load rounded(Load load) const;
  void run(Pass& pass);
  void write_questions(std::span<const Sequence> sequences);

  runtime::ManagedDevice& device_;
  const std::int64_t vocabulary_;
  const std::int64_t weights_bytes_;
  const std::int64_t capacity_bytes_;
  KvCache cache_;
  Pass encoder_;
  Pass decoder_;
  const runtime::Stream stream_;
  std::int64_t peak_bytes_ = 0;  ///< Of cache and scratch, since the last trim.
};

}  // namespace snugrt::generate
