#include "generate/config.h"

#include <bit>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "base/error.h"
#include "base/mix.h"

namespace snugrt {
namespace {

using nlohmann::json;
using EarlyStopping = GenerationConfig::EarlyStopping;

constexpr int kMostBeams = 1024;

template <typename Config, typename Visit>
void for_each_field(Config& config, Visit visit) {
#define SNUGRT_FIELD(name) visit(#name, config.name)
  SNUGRT_FIELD(max_new_tokens);
  SNUGRT_FIELD(min_new_tokens);
  SNUGRT_FIELD(num_beams);
  SNUGRT_FIELD(length_penalty);
  SNUGRT_FIELD(early_stopping);
  SNUGRT_FIELD(do_sample);
  SNUGRT_FIELD(temperature);
  SNUGRT_FIELD(top_k);
  SNUGRT_FIELD(top_p);
  SNUGRT_FIELD(min_p);
  SNUGRT_FIELD(seed);
  SNUGRT_FIELD(repetition_penalty);
  SNUGRT_FIELD(presence_penalty);
  SNUGRT_FIELD(frequency_penalty);
  SNUGRT_FIELD(no_repeat_ngram_size);
  SNUGRT_FIELD(bad_words_ids);
  SNUGRT_FIELD(suppress_tokens);
  SNUGRT_FIELD(decoder_start_token_id);
  SNUGRT_FIELD(eos_token_id);
  SNUGRT_FIELD(forced_bos_token_id);
  SNUGRT_FIELD(forced_eos_token_id);
  SNUGRT_FIELD(output_logits);
#undef SNUGRT_FIELD
}

const std::set<std::string_view> kLengths{"max_length", "max_new_tokens", "min_length", "min_new_tokens"};

/// Options of transformers that are not implemented, with the value at which each does nothing.
const std::map<std::string_view, json> kUnsupported{{"begin_suppress_tokens", json::array()},
                                                    {"diversity_penalty", 0},
                                                    {"encoder_no_repeat_ngram_size", 0},
                                                    {"encoder_repetition_penalty", 1},
                                                    {"epsilon_cutoff", 0},
                                                    {"eta_cutoff", 0},
                                                    {"exponential_decay_length_penalty", nullptr},
                                                    {"force_words_ids", nullptr},
                                                    {"guidance_scale", 1},
                                                    {"num_beam_groups", 1},
                                                    {"num_return_sequences", 1},
                                                    {"penalty_alpha", 0},
                                                    {"renormalize_logits", false},
                                                    {"sequence_bias", nullptr},
                                                    {"stop_strings", nullptr},
                                                    {"top_h", nullptr},
                                                    {"typical_p", 1}};

class Reader {
 public:
  Reader(std::string_view name, std::string_view text) : name_(name), text_(text) {}

  void operator()(const json& value, bool& to) const { to = expect(value, value.is_boolean(), "true or false"); }
  void operator()(const json& value, double& to) const { to = expect(value, value.is_number(), "a number"); }
  void operator()(const json& value, std::uint64_t& to) const {
    to = expect(value, value.is_number_unsigned(), "an integer from 0 to 2^64 - 1");
  }
  void operator()(const json& value, int& to) const {
    const bool fits = value.is_number_unsigned() && value.get<std::uint64_t>() <= INT32_MAX;
    to = expect(value, fits, "an integer from 0 to 2^31 - 1");
  }
  void operator()(const json& value, EarlyStopping& to) const {
    expect(value, value.is_boolean() || value == "never", "true, false or \"never\"");
    to = value.is_string() ? EarlyStopping::Never : value.get<bool>() ? EarlyStopping::True : EarlyStopping::False;
  }
  template <typename T>
  void operator()(const json& value, std::optional<T>& to) const {
    to.reset();
    if (!value.is_null()) (*this)(value, to.emplace());
  }
  /// A lone element stands for a list of one.
  template <typename T>
  void operator()(const json& value, std::vector<T>& to) const {
    to.clear();
    for (const json& element : value) (*this)(element, to.emplace_back());
  }

 private:
  const json& expect(const json& value, bool holds, const char* kind) const {
    check(holds, "{} takes {}, not {:.60}", name_, kind, text_);
    return value;
  }

  std::string_view name_;
  std::string_view text_;
};

/// False if no option has that name.
bool try_set(GenerationConfig& config, std::string_view name, std::string_view text) {
  const json value = json::parse(text, nullptr, /*allow_exceptions=*/false);
  const Reader read(name, text);
  // As in transformers, a length of None leaves the limit to the other option, or to the model.
  if (value.is_null() && kLengths.contains(name)) return true;
  bool known = false;
  for_each_field(config, [&](std::string_view field, auto& to) {
    if (field != name) return;
    read(value, to);
    known = true;
  });
  if (name == "max_length" || name == "min_length") {  // These count the start token.
    int& count = name == "max_length" ? config.max_new_tokens : config.min_new_tokens;
    read(value, count);
    count = std::max(count - 1, 0);
    return true;
  }
  const auto unsupported = kUnsupported.find(name);
  if (unsupported == kUnsupported.end()) return known;
  check(value.is_null() || value == unsupported->second, "the generation option {} = {:.60} is not supported", name,
        text);
  return true;
}

struct Fingerprint {
  std::uint64_t state = 0;

  template <typename T>
  void add(const T& value) {
    if constexpr (std::is_floating_point_v<T>) {
      add(std::bit_cast<std::uint64_t>(value));
    } else if constexpr (std::is_scalar_v<T>) {
      state = mix(state, value);
    } else if constexpr (requires { value.size(); }) {
      add(value.size());
      for (const auto& element : value) add(element);
    } else {
      add(value.has_value());
      if (value) add(*value);
    }
  }
};

void check_tokens(std::span<const Token> tokens, const char* where, const generate::ModelLimits& limits) {
  for (const Token token : tokens) {
    check(token >= 0 && token < limits.vocabulary, "{} has the token {}, but the vocabulary ends at {}", where, token,
          limits.vocabulary - 1);
  }
}

}  // namespace

void GenerationConfig::set(std::string_view name, std::string_view json) {
  if (try_set(*this, name, json)) return;
  std::string names;
  for_each_field(*this, [&](const char* field, const auto& /*value*/) { names += fmt::format("{}, ", field); });
  fail("unknown generation option '{}'; the options are {}max_length and min_length", name, names);
}

GenerationConfig generate::config_from(const std::map<std::string, std::string>& entries) {
  GenerationConfig config;
  if (const auto start = entries.find("bos_token_id"); start != entries.end()) {
    config.set("decoder_start_token_id", start->second);
  }
  // In alphabetical order, max_new_tokens rightly overrides max_length.
  for (const auto& [name, value] : entries) try_set(config, name, value);
  return config;
}

void generate::validate(const GenerationConfig& config, const ModelLimits& limits) {
  for_each_field(config, [](const char* name, const auto& value) {
    if constexpr (std::is_same_v<decltype(value), const double&>) {
      check(std::isfinite(static_cast<float>(value)), "{} must be finite", name);
    } else if constexpr (std::is_same_v<decltype(value), const int&>) {
      check(value >= 0, "{} cannot be negative", name);
    }
  });
  check(config.max_new_tokens > 0, "max_new_tokens must be at least 1");
  check(config.max_new_tokens <= limits.positions.value_or(INT32_MAX),
        "max_new_tokens is {}, but the model has only {} positions", config.max_new_tokens,
        limits.positions.value_or(0));
  check(config.num_beams >= 1 && config.num_beams <= kMostBeams, "num_beams must be from 1 to {}", kMostBeams);
  check(config.num_beams == 1 || !config.do_sample, "sampling with beams is not supported; set num_beams to 1");
  check(config.num_beams == 1 || !config.output_logits, "output_logits needs num_beams to be 1");
  check(!config.do_sample || static_cast<float>(config.temperature) > 0,
        "temperature must be positive; for greedy search, turn do_sample off");
  check(config.top_p >= 0 && config.top_p <= 1, "top_p must be from 0 to 1");
  check(config.min_p >= 0 && config.min_p <= 1, "min_p must be from 0 to 1");
  check(static_cast<float>(config.repetition_penalty) > 0, "repetition_penalty must be positive");
  for (const Tokens& word : config.bad_words_ids) {
    check(!word.empty(), "bad_words_ids holds an empty list");
    check_tokens(word, "bad_words_ids", limits);
  }
  check_tokens(config.suppress_tokens, "suppress_tokens", limits);
  check_tokens(config.eos_token_id, "eos_token_id", limits);
  check_tokens({&config.decoder_start_token_id, 1}, "decoder_start_token_id", limits);
  check_tokens(Tokens{config.forced_bos_token_id.value_or(0)}, "forced_bos_token_id", limits);
  check_tokens(Tokens{config.forced_eos_token_id.value_or(0)}, "forced_eos_token_id", limits);
}

void generate::validate(const Tokens& prompt, const ModelLimits& limits) {
  check(!prompt.empty(), "a prompt has no tokens");
  check(std::ssize(prompt) <= limits.positions.value_or(INT32_MAX),
        "a prompt has {} tokens, but the model has only {} positions", prompt.size(), limits.positions.value_or(0));
  check_tokens(prompt, "a prompt", limits);
}

std::uint64_t generate::fingerprint(const Tokens& prompt, const GenerationConfig& config) {
  Fingerprint print;
  print.add(prompt);
  for_each_field(config, [&](const char* /*name*/, const auto& value) { print.add(value); });
  return print.state;
}

}  // namespace snugrt
