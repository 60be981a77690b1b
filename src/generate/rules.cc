#include "generate/rules.h"

#include <algorithm>
#include <limits>
#include <map>

namespace snugrt::generate {
namespace {

bool ends_with(const Tokens& sequence, std::span<const Token> tail) {
  return tail.size() <= sequence.size() && std::equal(tail.rbegin(), tail.rend(), sequence.rbegin());
}

bool is_end(const GenerationConfig& config, Token token) { return std::ranges::count(config.eos_token_id, token) > 0; }

}  // namespace

Tokens banned_tokens(const GenerationConfig& config, const Tokens& sequence) {
  Tokens banned = config.suppress_tokens;
  if (std::ssize(sequence) <= config.min_new_tokens) {
    banned.insert(banned.end(), config.eos_token_id.begin(), config.eos_token_id.end());
  }
  const auto ban_completion = [&](std::span<const Token> phrase) {
    if (ends_with(sequence, phrase.first(phrase.size() - 1))) banned.push_back(phrase.back());
  };
  const std::size_t n = config.no_repeat_ngram_size;
  for (std::size_t start = 0; n > 0 && start + n <= sequence.size(); ++start) ban_completion({&sequence[start], n});
  for (const Tokens& word : config.bad_words_ids) {
    // As in transformers, a word cannot ban the end token outright, nor be longer than the sequence.
    if (word.size() == 1 ? !is_end(config, word[0]) : word.size() <= sequence.size()) ban_completion(word);
  }
  return banned;
}

std::optional<Token> forced_token(const GenerationConfig& config, const Tokens& sequence) {
  if (std::ssize(sequence) == config.max_new_tokens && config.forced_eos_token_id) return config.forced_eos_token_id;
  return sequence.size() == 1 ? config.forced_bos_token_id : std::nullopt;
}

std::vector<Edit> edits_for(const GenerationConfig& config, const Tokens& sequence) {
  std::map<Token, Edit> by_token;
  const auto edit = [&](Token token) -> Edit& { return by_token.try_emplace(token, Edit{token}).first->second; };
  if (config.presence_penalty != 0 || config.frequency_penalty != 0) {
    for (const Token token : std::span(sequence).subspan(1)) {
      const double penalty = config.frequency_penalty + (by_token.contains(token) ? 0 : config.presence_penalty);
      edit(token).bias -= static_cast<float>(penalty);
    }
  }
  if (config.repetition_penalty != 1) {
    for (const Token token : sequence) edit(token).penalty = static_cast<float>(config.repetition_penalty);
  }
  for (const Token token : banned_tokens(config, sequence)) edit(token).bias = -std::numeric_limits<float>::infinity();

  std::vector<Edit> edits;
  edits.reserve(by_token.size());
  for (const auto& entry : by_token) edits.push_back(entry.second);
  return edits;
}

std::int64_t most_edits(const GenerationConfig& config, std::int64_t vocabulary) {
  const bool looks_back = config.repetition_penalty != 1 || config.presence_penalty != 0 ||
                          config.frequency_penalty != 0 || config.no_repeat_ngram_size > 0;
  const std::int64_t listed = std::ssize(config.suppress_tokens) + std::ssize(config.bad_words_ids) +
                              (config.min_new_tokens > 0 ? std::ssize(config.eos_token_id) : 0);
  return std::min(listed + (looks_back ? config.max_new_tokens : 0), vocabulary);
}

std::optional<GenerationResult::Reason> ending(const GenerationConfig& config, const Tokens& sequence, Token next) {
  if (is_end(config, next)) return GenerationResult::Reason::EndToken;
  if (std::ssize(sequence) >= config.max_new_tokens) return GenerationResult::Reason::Length;
  return std::nullopt;
}

}  // namespace snugrt::generate
