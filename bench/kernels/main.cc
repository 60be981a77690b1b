// Checks and times the MatMul and Conv kernels, many variants to a run. See docs/cuda-products.md.

#include <algorithm>
#include <chrono>
#include <cmath>
#include <fstream>
#include <map>
#include <sstream>

#include "base/error.h"
#include "base/files.h"
#include "cuda/emit/product_cost.h"
#include "cuda/run/launch_spec.h"
#include "trial.h"

namespace snugrt::bench {
namespace {

constexpr const char* kUsage = R"(usage: snugrt_kernels COMMAND [NAME=VALUE...]
  check   cases=100 tactics=4 seed=1      random ragged layers and tactics, against the reference
  time    file=bench/kernels/layers.txt   lines of "model case [tactic]"; without a tactic,
          best=1 others=0 seed=1          the most promising ones, and a sample of the rest
          graph=250                       microseconds; from about 50000, the GPU's power limit shows
  fit     file=FILE rounds=20000          the cost model, to what `time` printed
Each takes target=sm_90a. with=FIELD and without=FIELD keep to the tactics that have or lack a field, such as split.
With dump=FOLDER, check and time only compile, and write the sources and cubins there.
)";
constexpr int kSkipped = 77;

class Options {
 public:
  explicit Options(std::span<char*> words) {
    for (const std::string_view word : words) {
      const std::size_t equals = word.find('=');
      const auto found = values_.find(std::string(word.substr(0, equals)));
      check(found != values_.end() && equals != std::string_view::npos, "unknown option '{}'\n{}", word, kUsage);
      found->second = word.substr(equals + 1);
    }
  }

  const std::string& text(const std::string& name) const { return values_.at(name); }
  int number(const std::string& name) const { return std::stoi(text(name)); }

 private:
  std::map<std::string, std::string> values_{
      {"cases", "100"}, {"tactics", "4"}, {"seed", "1"},       {"file", "bench/kernels/layers.txt"},
      {"best", "1"},    {"others", "0"},  {"rounds", "20000"}, {"target", "sm_90a"},
      {"dump", ""},     {"with", ""},     {"without", ""},     {"graph", "250"}};
};

std::vector<std::string> lines_of(const std::string& path) {
  std::ifstream file(path);
  check(file.good(), "cannot read {}", path);
  std::vector<std::string> lines;
  for (std::string line; std::getline(file, line);) lines.push_back(line);
  return lines;
}

std::vector<cuda::Tactic> filtered(std::vector<cuda::Tactic> tactics, const Options& options) {
  std::erase_if(tactics, [&](const cuda::Tactic& tactic) {
    const auto has = [&](const char* option) {
      return to_string(tactic).find(options.text(option)) != std::string::npos;
    };
    return !has("with") || (!options.text("without").empty() && has("without"));
  });
  return tactics;
}

void add_random_layers(Trials& trials, const Options& options) {
  constexpr int kMostDrawsACase = 100;
  std::mt19937 random(options.number("seed"));
  for (int cases = options.number("cases"), draws = cases * kMostDrawsACase; cases > 0 && draws > 0; --draws) {
    const Layer& layer = trials.add_layer("random", random_case(random));
    const bool supported = layer.problem.type != cuda::Operand::E4M3 || trials.gpu().capability >= 89;
    if (!supported || filtered(tactics_for(layer.problem, trials.gpu()), options).empty()) continue;
    --cases;
    for (int j = 0; j < options.number("tactics"); ++j) {
      // Tactics meant for other sizes must be right too.
      cuda::ProductProblem problem = layer.problem;
      if (random() % 2 == 1) problem.m = std::int64_t{1} << random() % 18;
      const std::vector<cuda::Tactic> tactics = filtered(tactics_for(problem, trials.gpu()), options);
      if (!tactics.empty()) trials.add_trial(layer, tactics[random() % tactics.size()]);
    }
  }
}

void add_listed_layers(Trials& trials, const Options& options) {
  std::mt19937 random(options.number("seed"));
  const Layer* layer = nullptr;
  for (const std::string& line : lines_of(options.text("file"))) {
    std::string model;
    std::string description;
    std::string named;
    std::istringstream(line) >> model >> description >> named;
    if (layer == nullptr || layer->model != model || to_string(layer->description) != description) {
      layer = &trials.add_layer(model, parse_case(description));
    }
    if (!named.empty()) {
      const std::optional<cuda::Tactic> tactic = cuda::parse_tactic(named);
      check(tactic.has_value(), "'{}' is not a tactic", named);
      trials.add_trial(*layer, tactic.value());  // NOLINT(bugprone-unchecked-optional-access)
      continue;
    }
    std::vector<cuda::Tactic> tactics = filtered(ranked_tactics(layer->problem, trials.gpu()), options);
    for (int i = 0; i < options.number("best") + options.number("others") && !tactics.empty(); ++i) {
      const double chance = i < options.number("best") ? 0 : std::uniform_real_distribution<>()(random);
      const auto chosen =
          tactics.begin() + static_cast<int>(0.6 * chance * chance * static_cast<double>(tactics.size()));
      trials.add_trial(*layer, *chosen);
      tactics.erase(chosen);
    }
  }
}

void dump(Trials& trials, const std::string& folder) {
  for (const Trial& trial : trials.all()) {
    const int module = cuda::decode_launch(trial.launch.code).module;
    const std::string path = fmt::format("{}/{}", folder, module);
    publish_file(path + ".cu", std::as_bytes(std::span(trials.modules().source(module))));
    publish_file(path + ".cubin", trials.modules().cubin(module).span());
    fmt::print("{} {} {}\n", path, to_string(trial.layer->description), to_string(trial.tactic));
  }
}

int run(std::string_view command, const Options& options) {
  const cuda::Gpu gpu = cuda::gpu_named(options.text("target"));
  if (command == "fit") {
    fit(gpu, lines_of(options.text("file")), options.number("rounds"));
    return 0;
  }
  check(command == "check" || command == "time", "{}", kUsage);
  const bool runs = options.text("dump").empty();
  if (runs && !has_gpu_for(gpu)) {
    fmt::print(stderr, "skipped: there is no GPU for {}\n", gpu.name);
    return kSkipped;
  }

  Trials trials(gpu);
  (command == "check" ? add_random_layers : add_listed_layers)(trials, options);
  const std::size_t count = trials.all().size();
  const auto start = std::chrono::steady_clock::now();
  const auto seconds = [&] { return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count(); };
  int failures = trials.compile();
  fmt::print(stderr, "compiled after {:.1f} s\n", seconds());
  if (runs) {
    failures += measure(trials, command == "time" ? options.number("graph") : 0);
  } else {
    dump(trials, options.text("dump"));
  }
  fmt::print(stderr, "{} of {} trials failed after {:.1f} s\n", failures, count, seconds());
  return failures == 0 ? 0 : 1;
}

}  // namespace
}  // namespace snugrt::bench

int main(int count, char** words) try {
  snugrt::check(count >= 2, "{}", snugrt::bench::kUsage);
  return snugrt::bench::run(words[1], snugrt::bench::Options({words + 2, words + count}));
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  std::fputs("\n", stderr);
  return 2;
}
