#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "snugrt/tokenizer.h"

// What a search asks of a decoding step for one sequence, and what it gets back.
namespace snugrt::generate {

/// A change to one token's score: scaled towards -inf by the penalty, then moved by the bias.
struct Edit {
  Token token = 0;
  float penalty = 1;
  float bias = 0;
};

struct Sampling {
  float temperature = 1;
  float top_k = 1;
  float top_p = 1;
  float min_p = 0;
};

/// How much of the distribution a search looks at. It stays the same from step to step.
struct Appetite {
  std::int64_t ranked = 0;  ///< This many of the best tokens are put in order,
  std::int64_t listed = 0;  ///< and this many of them returned.
  bool logits = false;
};

struct Question {
  Token token = 0;         ///< The sequence's last.
  bool normalize = false;  ///< Scores are log-probabilities, not logits.
  std::vector<Edit> edits;
  Sampling sampling;
  std::uint64_t random_key = 0;
  Appetite appetite;
};

struct Answer {
  Token best = 0;  ///< Negative if the logits were not finite.
  Token drawn = 0;
  std::span<const Token> candidates;
  std::span<const float> scores;
  std::span<const float> logits;
};

}  // namespace snugrt::generate
