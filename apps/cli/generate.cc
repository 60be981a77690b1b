#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <iterator>
#include <nlohmann/json.hpp>
#include <sstream>

#include "../common/shown_progress.h"
#include "../common/text_stream.h"
#include "commands.h"
#include "output.h"
#include "snugrt/generator.h"
#include "snugrt/memory.h"

namespace snugrt::cli {
namespace {

Tokens parse_ids(std::string text) {
  std::ranges::replace(text, ',', ' ');
  std::istringstream words(text);
  Tokens tokens;
  for (Token token = 0; !(words >> std::ws).eof(); tokens.push_back(token)) {
    if (!(words >> token))
      throw UsageError(fmt::format("with --ids, a prompt is a list of integers, not '{:.60}'", text));
  }
  return tokens;
}

GenerationConfig configured(GenerationConfig config, const Arguments& arguments) {
  try {
    for (const auto& [name, json] : arguments.generation) config.set(name, json);
  } catch (const Error& error) {
    throw UsageError(error.what());
  }
  return config;
}

Generator open_generator(const Arguments& arguments) {
  const apps::ShownProgress progress;
  const CompileOptions& options = arguments.options;
  GeneratorOptions settings{LoadOptions(options), options.precision, true, options.tuning_seconds, options.dump_dir};
  settings.device = Generator::device_of_this_rank(options.device).name();
  shrink_gpu_context(settings.device);
  if (!arguments.budget.empty()) set_budget(parse_bytes(arguments.budget), settings.device);
  return Generator(arguments.model, settings);
}

const GenerationResult& wait_for(const Generation& generation) {
  const apps::ShownProgress progress;
  return generation.result();
}

/// Later waits show no progress, which would write over the text.
std::optional<Token> first_token(const Generation& generation) {
  const apps::ShownProgress progress;
  return generation.next();
}

void print_as_it_comes(const Generation& generation, const Tokenizer* tokenizer) {
  std::optional<apps::TextStream> text;
  if (tokenizer != nullptr) text.emplace(*tokenizer);
  const char* separator = "";
  for (std::optional token = first_token(generation); token; token = generation.next()) {
    fmt::print("{}", text ? text->add(*token) : fmt::format("{}{}", std::exchange(separator, " "), *token));
    std::fflush(stdout);
  }
  fmt::print("{}\n", text ? text->finish(generation.result().tokens) : "");
}

}  // namespace

ExitStatus generate_command(const Arguments& arguments) {
  configured({}, arguments);  // A mistake should not have to wait for the model.
  if (std::error_code missing; !std::filesystem::exists(arguments.model, missing)) {
    throw Error(fmt::format("there is no folder '{}'; a model on the hub must be downloaded first", arguments.model));
  }
  std::vector<Tokens> prompts;
  if (arguments.ids) std::ranges::transform(arguments.prompts, std::back_inserter(prompts), parse_ids);
  // The model comes first: a wrong folder or architecture is a likelier cause than a missing tokenizer.
  const Generator generator = open_generator(arguments);
  const std::unique_ptr<Tokenizer> tokenizer = arguments.ids ? nullptr : open_tokenizer(arguments.model);
  if (tokenizer) {
    for (const std::string& text : arguments.prompts) prompts.push_back(tokenizer->encode(text));
  }

  const Stopwatch watch;
  const std::vector<Generation> generations = generator.submit(prompts, configured(generator.defaults(), arguments));
  Json results = Json::array();
  for (const Generation& generation : generations) {
    if (!arguments.json && generator.rank() == 0) print_as_it_comes(generation, tokenizer.get());
    const GenerationResult& result = wait_for(generation);
    results.push_back({{"tokens", result.tokens}, {"reason", name_of(result.reason)}});
    if (tokenizer) results.back()["text"] = tokenizer->decode(result.tokens);
  }
  if (arguments.json && generator.rank() == 0) {
    print_json({{"device", generator.device().name()},
                {"ranks", generator.ranks()},
                {"seconds", watch.seconds()},
                {"peak_bytes", memory_report(generator.device().name()).peak_bytes},
                {"results", results}});
  }
  return kSuccess;
}

}  // namespace snugrt::cli
