#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "snugrt/options.h"
#include "snugrt/tokenizer.h"

namespace snugrt {

/// How to choose tokens. The names and meanings are those of transformers. Start from Generator::defaults.
struct SNUGRT_API GenerationConfig {
  enum class EarlyStopping : std::uint8_t { False, True, Never };

  int max_new_tokens = 20;
  int min_new_tokens = 0;

  int num_beams = 1;
  double length_penalty = 1;
  EarlyStopping early_stopping = EarlyStopping::False;

  bool do_sample = false;
  double temperature = 1;
  int top_k = 50;  ///< Zero keeps all.
  double top_p = 1;
  double min_p = 0;
  /// With a seed, a request draws the same numbers whatever else is running.
  std::optional<std::uint64_t> seed;

  double repetition_penalty = 1;
  double presence_penalty = 0;   ///< Taken off the score of a token that has been produced.
  double frequency_penalty = 0;  ///< Taken off once for each time.
  int no_repeat_ngram_size = 0;
  std::vector<Tokens> bad_words_ids;
  Tokens suppress_tokens;

  Token decoder_start_token_id = 0;
  Tokens eos_token_id;
  std::optional<Token> forced_bos_token_id;
  std::optional<Token> forced_eos_token_id;

  bool output_logits = false;

  /// Sets a field, or max_length or min_length, from JSON. Throws Error for an unknown name or a wrong type.
  void set(std::string_view name, std::string_view json);
};

struct GenerationResult {
  enum class Reason : std::uint8_t { EndToken, Length, Cancelled };

  Tokens tokens;  ///< Without the start token, and with the end token if one was produced.
  Reason reason = Reason::Length;
  std::vector<float> logits;  ///< With output_logits: [tokens, vocabulary], before any penalty.
};

/// "end", "length" or "cancelled".
SNUGRT_API const char* name_of(GenerationResult::Reason reason);

/// A request under way. Copies are handles to the same one, and dropping the last cancels it. Thread-safe.
class SNUGRT_API Generation {
 public:
  struct State;
  explicit Generation(std::shared_ptr<State> state) : state_(std::move(state)) {}

  /// Waits for the next token; nullopt after the last. Beam search gives all of them at its end.
  std::optional<Token> next() const;
  /// Waits for the end. Both throw what made the request fail.
  const GenerationResult& result() const;
  bool done() const;
  /// It ends at the next step, with the tokens so far.
  void cancel() const;

 private:
  std::shared_ptr<State> state_;
};

struct GeneratorOptions : LoadOptions {
  /// "fp32", "bf16" or "fp16". By default bf16 on a GPU and fp32 on the CPU.
  std::string precision;
  /// Under mpirun the ranks share one model, and each must submit the same requests in the same order. Off, each
  /// process has a model of its own.
  bool tensor_parallel = true;
  /// As in CompileOptions.
  double tuning_seconds = 0;
  std::string dump_dir;
};

/// An encoder-decoder model, with a thread that batches requests as they come and go. Copies are handles to the same
/// one. Thread-safe.
class SNUGRT_API Generator {
 public:
  struct State;
  /// `folder` holds config.json and safetensors files.
  explicit Generator(const std::string& folder, const GeneratorOptions& options = {});

  /// Where a generator goes: as DeviceId::parse, but under mpirun "auto" and "cuda" give each rank a GPU of its own.
  static DeviceId device_of_this_rank(std::string_view name = "auto");

  /// The model's generation config.
  const GenerationConfig& defaults() const;

  /// Returns at once. A request waits for memory if it must; one that could never fit throws OutOfBudget.
  Generation submit(Tokens prompt, const GenerationConfig& config) const;
  /// Submits all the prompts or, on an error, none.
  std::vector<Generation> submit(std::vector<Tokens> prompts, const GenerationConfig& config) const;
  /// Submits and waits.
  std::vector<Tokens> generate(std::vector<Tokens> prompts, const GenerationConfig& config) const;

  /// Fails the requests under way and frees the model, as dropping every handle to it and to its requests does.
  void close() const;

  DeviceId device() const;
  std::int64_t vocabulary_size() const;
  /// This process's place among those that share the model.
  int rank() const;
  int ranks() const;

 private:
  std::shared_ptr<State> state_;
};

}  // namespace snugrt
