#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <random>
#include <sstream>

#include "base/error.h"
#include "cuda/emit/product_cost.h"
#include "trial.h"

namespace snugrt::bench {
namespace {

using cuda::CostConstants;

#define SNUGRT_ENTRY(name, value) std::pair{#name, &CostConstants::name},
constexpr std::array kConstants{SNUGRT_COST_CONSTANTS(SNUGRT_ENTRY)};
#undef SNUGRT_ENTRY

struct Timings {
  const Layer* layer = nullptr;
  std::map<std::string, std::pair<cuda::Tactic, double>> by_tactic;
  double best = 1e30;
};

/// What counts most is telling the good tactics of one layer apart, so an error common to them weighs little.
double loss(const std::map<std::string, Timings>& layers, const cuda::Gpu& gpu, const CostConstants& constants) {
  double total = 0;
  double importances = 0;
  std::vector<std::array<double, 3>> samples;  // Logarithms of the estimate and the time, and a weight.
  for (const auto& [name, timings] : layers) {
    samples.clear();
    double bias = 0;
    double weights = 0;
    for (const auto& [text, timing] : timings.by_tactic) {
      const double estimate = cuda::estimated_microseconds(timings.layer->problem, timing.first, gpu, constants);
      const double weight = std::pow(timings.best / timing.second, 2);
      samples.push_back({std::log(estimate), std::log(timing.second), weight});
      bias += weight * std::log(estimate / timing.second);
      weights += weight;
    }
    bias /= weights;
    // The expected regret of a choice that blurs estimates by about 3%.
    double regret = 0;
    double spread = 0;
    double chances = 0;
    for (const auto& [estimate, time, weight] : samples) {
      spread += weight * std::abs(estimate - time - bias) / weights;
      const double chance = std::exp(std::max((std::log(timings.best) + bias - estimate) / 0.03, -600.0));
      regret += chance * (time - std::log(timings.best));
      chances += chance;
    }
    const double importance = std::sqrt(timings.layer->description.count);
    total += importance * (spread + 0.3 * std::abs(bias) + regret / chances);
    importances += importance;
  }
  // Timings cover few of all the tactics, so a constant strays from its present value only for a good reason.
  double straying = 0;
  for (const auto& [name, field] : kConstants)
    straying += std::pow(std::log(constants.*field / CostConstants{}.*field), 2);
  return total / importances + 5e-4 * straying;
}

void print_choices(const std::map<std::string, Timings>& layers, const cuda::Gpu& gpu, const CostConstants& constants) {
  std::map<std::string, std::array<double, 2>> models;
  for (const auto& [name, timings] : layers) {
    const auto& [tactic, time] =
        std::ranges::min_element(timings.by_tactic, {}, [&](const auto& entry) {
          return estimated_microseconds(timings.layer->problem, entry.second.first, gpu, constants);
        })->second;
    if (time > 1.1 * timings.best)
      fmt::print("{} {}: {:.2f} us, but the best takes {:.2f}\n", name, to_string(tactic), time, timings.best);
    models[timings.layer->model][0] += time * timings.layer->description.count;
    models[timings.layer->model][1] += timings.best * timings.layer->description.count;
  }
  for (const auto& [model, times] : models) {
    fmt::print("{:12} chosen {:8.1f} us, best {:8.1f} us\n", model, times[0], times[1]);
  }
}

}  // namespace

void fit(const cuda::Gpu& gpu, const std::vector<std::string>& lines, int rounds) {
  Trials trials(gpu);
  std::map<std::string, Timings> layers;
  for (const std::string& line : lines) {
    std::string model;
    std::string description;
    std::string text;
    double time = 0;
    std::istringstream(line) >> model >> description >> text >> time;
    const std::optional<cuda::Tactic> tactic = cuda::parse_tactic(text);
    if (!line.ends_with(" ok") || time <= 0 || !tactic) continue;
    Timings& timings = layers[fmt::format("{} {}", model, description)];
    if (timings.layer == nullptr) timings.layer = &trials.add_layer(model, parse_case(description));
    timings.by_tactic[text] = {*tactic, time};
    timings.best = std::min(timings.best, time);
  }
  check(!layers.empty(), "there are no timings to fit");

  // Annealing, since the model is not smooth.
  CostConstants best;
  double least = loss(layers, gpu, best);
  std::mt19937 random(1);  // NOLINT(cert-msc51-cpp)
  std::normal_distribution<double> normal;
  for (int round = 0; round < rounds; ++round) {
    CostConstants next = best;
    const double spread = round % 2 == 0 ? 0.3 : 0.06;
    for (int i = 0; i <= round % 3; ++i) {
      next.*kConstants.at(random() % kConstants.size()).second *= std::exp(spread * normal(random));
    }
    const double slack = 2e-4 * std::pow(1 - 1.0 * round / rounds, 3) * std::abs(normal(random));
    if (const double next_loss = loss(layers, gpu, next); next_loss < least + slack) {
      least = next_loss;
      best = next;
    }
  }
  for (const auto& [name, field] : kConstants) fmt::print("  X({}, {:.3g}) \\\n", name, best.*field);
  fmt::print("loss {:.4f}\n", least);
  print_choices(layers, gpu, best);
}

}  // namespace snugrt::bench
