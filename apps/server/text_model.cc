#include "../common/text_stream.h"
#include "errands.h"
#include "model.h"
#include "snugrt/generator.h"

namespace snugrt::server {
namespace {

Generator open_with_room(const Source& source) {
  GeneratorOptions options{source.options.compile, source.options.compile.precision, /*tensor_parallel=*/false,
                           source.options.compile.tuning_seconds};
  options.name = source.label();
  std::optional<Generator> generator;
  source.residency.use(nullptr, [&] { generator.emplace(source.path, options); });
  return *generator;
}

/// The generator batches requests itself, so each has only a thread that waits for its tokens.
class TextModel final : public Model {
 public:
  explicit TextModel(const Source& source)
      : Model(source.id),
        residency_(source.residency),
        tokenizer_(open_tokenizer(source.path)),
        generator_(open_with_room(source)),
        errands_(source.max_queue_size()) {}

  const Signature& signature() const override { return signature_; }

  Statistics statistics() const override {
    const std::lock_guard lock(mutex_);
    Statistics now = statistics_;
    now.runs = now.rows = now.successes.count;
    now.waiting = errands_.count();
    return now;
  }

  void generate(GenerateRequest request, Client<GeneratedText> client) override {
    constexpr std::size_t kLongestText = 1 << 20;  // Tokenising takes many times its size.
    if (request.text.size() > kLongestText) refuse(Status::TooLarge, "'text_input' is longer than 1 MiB");
    GenerationConfig config = generator_.defaults();
    for (const auto& [name, json] : request.parameters) config.set(name, json);
    config.output_logits = false;
    errands_.start([this, request = std::move(request), client = std::move(client), config, arrival = Clock::now()] {
      try {
        const GeneratedText last = follow(request, config, client);
        count([&] { statistics_.add_success(arrival, arrival); });
        client.succeed(last);
      } catch (const std::exception&) {
        count([&] { statistics_.failures.add(Clock::now() - arrival); });
        client.fail(Failure::current());
      }
    });
  }

 private:
  void count(const std::function<void()>& update) {
    const std::lock_guard lock(mutex_);
    update();
  }

  /// Streams the text, if that is asked for, and returns the rest.
  GeneratedText follow(const GenerateRequest& request, const GenerationConfig& config,
                       const Client<GeneratedText>& client) {
    const Tokens prompt = tokenizer_->encode(request.text);
    for (;;) {
      apps::TextStream stream(*tokenizer_);
      const Generation generation = generator_.submit(prompt, config);
      try {
        while (const std::optional<Token> token = generation.next()) {
          if (client.has_left()) refuse(Status::TimedOut, "the client has left");
          if (!request.stream) continue;
          if (const std::string text = stream.add(*token); !text.empty()) client.succeed({id(), text});
        }
        return {id(), stream.finish(generation.result().tokens), name_of(generation.result().reason)};
      } catch (const OutOfBudget&) {
        if (stream.has_begun() || !residency_.make_room(nullptr)) throw;
      }
    }
  }

  const Signature signature_{{{"text_input", std::nullopt, {1}}}, {{"text_output", std::nullopt, {1}}}};
  Residency& residency_;
  const std::unique_ptr<Tokenizer> tokenizer_;
  const Generator generator_;
  mutable std::mutex mutex_;
  Statistics statistics_;
  Errands errands_;  ///< Last, so that they end first.
};

}  // namespace

std::unique_ptr<Model> load_text_model(const Source& source) { return std::make_unique<TextModel>(source); }

}  // namespace snugrt::server
