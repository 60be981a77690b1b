#include "snugrt/generator.h"

#include <algorithm>
#include <filesystem>
#include <shared_mutex>

#include "api/build.h"
#include "api/devices.h"
#include "api/engine_state.h"
#include "api/team.h"
#include "base/error.h"
#include "base/process.h"
#include "generate/config.h"
#include "generate/scheduler.h"
#include "import/hf/model.h"

namespace snugrt {
namespace {

constexpr std::int64_t kUsualCacheRows = 4096;

DType dtype_for(const std::string& precision, DeviceId device) {
  if (precision.empty()) return device.is_cpu() ? DType::F32 : DType::BF16;
  if (precision == "fp32") return DType::F32;
  if (precision == "bf16") return DType::BF16;
  if (precision == "fp16") return DType::F16;
  fail("a generator's precision is fp32, bf16 or fp16, not '{}'", precision);
}

/// For a folder in the Hugging Face cache, "models--OWNER--NAME/snapshots/COMMIT", that is NAME.
std::string name_of_model(const std::string& folder) {
  const std::filesystem::path path = std::filesystem::canonical(folder);
  const std::string entry = path.parent_path().parent_path().filename();
  return entry.starts_with("models--") ? entry.substr(entry.rfind("--") + 2) : path.filename().string();
}

std::unique_ptr<generate::Model> compile_model(const hf::Model& source, const hf::Shard& shard, CompileOptions options,
                                               DType dtype) {
  // The graphs have their types already; this only rules out TF32.
  options.precision = dtype == DType::F32 ? "fp32" : "";
  const std::string dump_dir = options.dump_dir;
  const auto compile_part = [&](const char* part, ir::Graph graph, Shapes shapes) {
    options.shapes = std::move(shapes);
    options.shapes["cache0"] = source.cache_shape(kUsualCacheRows, shard);
    if (!dump_dir.empty()) options.dump_dir = dump_dir + "/" + part;
    return api::build(std::move(graph), options);
  };
  // Both graphs come first, so that a missing tensor is found before any is loaded.
  ir::Graph encoder_graph = source.encoder(dtype, shard);
  ir::Graph decoder_graph = source.decoder(dtype, shard);
  const generate::Load usual{.sequences = 1,
                             .past = 64,
                             .source = 256,
                             .edits = 256,
                             .ranking_sequences = 4,
                             .showing_sequences = 1,
                             .appetite = {1, 1}};
  std::vector<api::Built> parts;
  parts.push_back(compile_part("encoder", std::move(encoder_graph), generate::Model::encoder_shapes(4096)));
  parts.push_back(compile_part("decoder", std::move(decoder_graph), generate::Model::decoder_shapes(usual)));
  // Left to choose, each engine would stream as if it had the budget to itself.
  options.resident_weight_bytes = options.resident_weight_bytes.value_or(INT64_MAX);
  const std::vector<Engine> engines = Engine::State::create_together(std::move(parts), options);
  return std::make_unique<generate::Model>(engines[0], engines[1], api::managed_device(engines[0].device()),
                                           source.sizes().vocabulary);
}

// A tokenizer pads the rows of a batch to one length, at either end.
void strip_padding(Tokens& prompt, std::optional<Token> pad) {
  const auto is_text = [&](Token token) { return token != pad; };
  prompt.erase(std::find_if(prompt.rbegin(), prompt.rend(), is_text).base(), prompt.end());
  prompt.erase(prompt.begin(), std::ranges::find_if(prompt, is_text));
}

}  // namespace

struct __attribute__((visibility("hidden"))) Generator::State {
  State(const std::string& folder, const GeneratorOptions& given) : team(std::in_place, given) {
    device = team->device();
    rank = team->ranks().rank();
    ranks = team->ranks().count();
    team->together([&] {
      const DType dtype = dtype_for(given.precision, device);
      const hf::Model source(folder);
      limits = {source.sizes().vocabulary, source.sizes().positions};
      defaults = generate::config_from(source.generation_config().entries());
      // Padding cannot be told from the text where it is also an end token.
      const auto pad = static_cast<Token>(source.generation_config().real("pad_token_id", -1));
      if (pad >= 0 && std::ranges::count(defaults.eos_token_id, pad) == 0) pad_token = pad;
      CompileOptions options{LoadOptions(given)};
      options.device = device.name();
      options.tuning_seconds = given.tuning_seconds;
      options.dump_dir = given.dump_dir;
      if (options.name.empty()) options.name = name_of_model(folder);
      team->with_sum_function(
          [&](const std::string& sum) { model = compile_model(source, {rank, ranks, sum}, options, dtype); });
    });
    scheduler.emplace(*model, team->ranks());
  }

  void close() {
    const std::lock_guard lock(mutex);
    scheduler.reset();
    model.reset();
    team.reset();
  }

  std::optional<api::Team> team;
  DeviceId device;
  int rank = 0;
  int ranks = 1;
  generate::ModelLimits limits;
  GenerationConfig defaults;
  std::optional<Token> pad_token;
  std::unique_ptr<generate::Model> model;
  std::optional<generate::Scheduler> scheduler;
  std::shared_mutex mutex;  ///< Keeps close from submit.
};

struct __attribute__((visibility("hidden"))) Generation::State {
  State(std::shared_ptr<Generator::State> generator, generate::RequestRef request)
      : generator(std::move(generator)), request(std::move(request)) {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() { request->cancelled = true; }

  std::shared_ptr<Generator::State> generator;
  generate::RequestRef request;
};

const char* name_of(GenerationResult::Reason reason) {
  using enum GenerationResult::Reason;
  return reason == EndToken ? "end" : reason == Length ? "length" : "cancelled";
}

std::optional<Token> Generation::next() const {
  api::refuse_after_fork();
  return state_->request->next();
}

const GenerationResult& Generation::result() const {
  api::refuse_after_fork();
  return state_->request->result();
}

bool Generation::done() const { return state_->request->done(); }
void Generation::cancel() const { state_->request->cancelled = true; }

Generator::Generator(const std::string& folder, const GeneratorOptions& options)
    : state_(new State(folder, options), [](State* state) {
        if (!is_forked_child()) delete state;  // Its thread was the parent's.
      }) {}

std::vector<Generation> Generator::submit(std::vector<Tokens> prompts, const GenerationConfig& config) const {
  api::refuse_after_fork();
  generate::validate(config, state_->limits);
  std::vector<generate::RequestRef> requests;
  std::vector<Generation> generations;
  for (Tokens& prompt : prompts) {
    strip_padding(prompt, state_->pad_token);
    generate::validate(prompt, state_->limits);
    requests.push_back(std::make_shared<generate::Request>(std::move(prompt), config));
    generations.emplace_back(std::make_shared<Generation::State>(state_, requests.back()));
  }
  const std::shared_lock lock(state_->mutex);
  if (!state_->scheduler) fail("the generator was closed");
  state_->scheduler->submit(requests);
  return generations;
}

Generation Generator::submit(Tokens prompt, const GenerationConfig& config) const {
  return submit(std::vector<Tokens>{std::move(prompt)}, config)[0];
}

std::vector<Tokens> Generator::generate(std::vector<Tokens> prompts, const GenerationConfig& config) const {
  std::vector<Tokens> results;
  for (const Generation& generation : submit(std::move(prompts), config)) results.push_back(generation.result().tokens);
  return results;
}

void Generator::close() const {
  if (!is_forked_child()) state_->close();
}

const GenerationConfig& Generator::defaults() const { return state_->defaults; }
DeviceId Generator::device() const { return state_->device; }
std::int64_t Generator::vocabulary_size() const { return state_->limits.vocabulary; }
int Generator::rank() const { return state_->rank; }
int Generator::ranks() const { return state_->ranks; }

}  // namespace snugrt
