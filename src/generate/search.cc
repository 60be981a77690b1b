#include "generate/search.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/mix.h"
#include "generate/rules.h"

namespace snugrt::generate {
namespace {

constexpr char kAllBanned[] = "the generation options ban every token";

/// Greedy search and sampling.
class SingleSearch final : public Search {
 public:
  SingleSearch(Request& request, const Appetite& appetite)
      : request_(request), config_(request.config), appetite_(appetite), sequence_{config_.decoder_start_token_id} {}

  std::vector<Question> questions() const override {
    return {{.token = sequence_.back(),
             .edits = edits_for(config_, sequence_),
             .sampling = {static_cast<float>(config_.temperature), static_cast<float>(appetite_.ranked),
                          static_cast<float>(config_.top_p), static_cast<float>(config_.min_p)},
             .random_key = mix(request_.seed, sequence_.size()),
             .appetite = appetite_}};
  }

  std::vector<int> advance(std::span<const Answer> answers) override {
    const Answer& answer = answers[0];
    if (request_.tokens_so_far().size() < sequence_.size()) {
      const std::optional forced = forced_token(config_, sequence_);
      check(forced || std::ranges::count(banned_tokens(config_, sequence_), answer.best) == 0, kAllBanned);
      const Token token = forced.value_or(config_.do_sample ? answer.drawn : answer.best);
      request_.append({&token, 1}, answer.logits);
    }
    const Token next = request_.tokens_so_far()[sequence_.size() - 1];
    reason = ending(config_, sequence_, next);
    sequence_.push_back(next);
    return reason ? std::vector<int>() : std::vector{0};
  }

 private:
  Request& request_;
  const GenerationConfig& config_;
  const Appetite appetite_;
  Tokens sequence_;
};

/// Enough to fill the beams even if each of them also offers every end token.
std::int64_t candidates_for(const GenerationConfig& config) {
  return std::max<std::int64_t>(std::ssize(config.eos_token_id) + 1, 2) * config.num_beams;
}

/// Beam search as transformers does it, float32 sums included.
class BeamSearch final : public Search {
 public:
  BeamSearch(Request& request, const Appetite& appetite)
      : request_(request), config_(request.config), appetite_(appetite), beams_{{{config_.decoder_start_token_id}}} {}

  std::vector<Question> questions() const override {
    std::vector<Question> questions;
    questions.reserve(beams_.size());
    for (const Beam& beam : beams_) {
      questions.push_back({.token = beam.tokens.back(),
                           .normalize = true,
                           .edits = edits_for(config_, beam.tokens),
                           .appetite = appetite_});
    }
    return questions;
  }

  std::vector<int> advance(std::span<const Answer> answers) override {
    const std::int64_t length = std::ssize(beams_[0].tokens);
    std::vector<Beam> next;
    std::vector<int> parents;
    int place = 0;
    for (const Candidate& candidate : best_candidates(answers)) {
      const std::optional end = ending(config_, beams_[candidate.parent].tokens, candidate.token);
      const bool is_contender = place++ < config_.num_beams;
      if (end ? !is_contender : std::ssize(next) == config_.num_beams) continue;
      Beam beam{beams_[candidate.parent].tokens, end ? for_length(candidate.score, length) : candidate.score, end};
      beam.tokens.push_back(candidate.token);
      (end ? finished_ : next).push_back(std::move(beam));
      if (!end) parents.push_back(candidate.parent);
    }
    keep_best(finished_, config_.num_beams);
    beams_ = std::move(next);
    if (!beams_.empty() && may_improve(length)) return parents;

    check(!finished_.empty(), kAllBanned);
    request_.append(std::span(finished_[0].tokens).subspan(1));
    reason = finished_[0].end;
    return {};
  }

 private:
  struct Beam {
    Tokens tokens;
    float score = 0;
    std::optional<GenerationResult::Reason> end;
  };
  struct Candidate {
    int parent;
    Token token;
    float score;
  };

  template <typename Scored>
  static void keep_best(std::vector<Scored>& list, std::int64_t count) {
    std::ranges::stable_sort(list, std::greater(), &Scored::score);
    list.resize(std::min(std::ssize(list), count));
  }

  std::vector<Candidate> best_candidates(std::span<const Answer> answers) const {
    std::vector<Candidate> candidates;
    for (int parent = 0; parent < std::ssize(beams_); ++parent) {
      const Beam& beam = beams_[parent];
      if (const std::optional forced = forced_token(config_, beam.tokens)) {
        candidates.push_back({parent, *forced, beam.score});
        continue;
      }
      const Answer& answer = answers[parent];
      for (std::size_t at = 0; at < answer.scores.size() && std::isfinite(answer.scores[at]); ++at) {
        candidates.push_back({parent, answer.candidates[at], beam.score + answer.scores[at]});
      }
    }
    keep_best(candidates, candidates_for(config_));
    return candidates;
  }

  float for_length(float score, std::int64_t length) const {
    return score / static_cast<float>(std::pow(length, config_.length_penalty));
  }

  bool may_improve(std::int64_t length) const {
    using enum GenerationConfig::EarlyStopping;
    if (std::ssize(finished_) < config_.num_beams) return true;
    if (config_.early_stopping == True) return false;
    const bool longest = config_.early_stopping == Never && config_.length_penalty > 0;
    return for_length(beams_[0].score, longest ? config_.max_new_tokens : length) > finished_.back().score;
  }

  Request& request_;
  const GenerationConfig& config_;
  const Appetite appetite_;
  std::vector<Beam> beams_;     ///< Best first.
  std::vector<Beam> finished_;  ///< Likewise, with the length penalty in their scores.
};

}  // namespace

Appetite appetite_of(const GenerationConfig& config, std::int64_t vocabulary) {
  if (config.num_beams > 1) {
    const std::int64_t count = std::min(candidates_for(config), vocabulary);
    return {.ranked = count, .listed = count};
  }
  const std::int64_t top_k = config.top_k == 0 ? vocabulary : std::min<std::int64_t>(config.top_k, vocabulary);
  return {.ranked = config.do_sample ? top_k : 0, .logits = config.output_logits};
}

std::unique_ptr<Search> make_search(Request& request, std::int64_t vocabulary) {
  const Appetite appetite = appetite_of(request.config, vocabulary);
  if (request.config.num_beams > 1) return std::make_unique<BeamSearch>(request, appetite);
  return std::make_unique<SingleSearch>(request, appetite);
}

}  // namespace snugrt::generate
