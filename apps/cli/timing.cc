#include "timing.h"

#include <algorithm>
#include <cmath>
#include <future>
#include <numeric>

#include "../common/shown_progress.h"

namespace snugrt::cli {
namespace {

using Spans = std::vector<std::pair<double, double>>;

Spans run_until(const Engine& engine, std::span<const Tensor> inputs, const Stopwatch& watch, double seconds,
                int iterations) {
  Spans spans;
  for (double now = watch.seconds(); now < seconds || std::ssize(spans) < iterations; now = watch.seconds()) {
    engine.run(inputs);
    spans.emplace_back(now * 1e3, watch.seconds() * 1e3);
    ProgressScope::report(iterations == 0 ? "warming up" : "timing",
                          std::min({1.0, now / seconds, static_cast<double>(spans.size()) / iterations}));
  }
  return spans;
}

Timing run_on_threads(const Engine& engine, std::span<const Tensor> inputs, double seconds, int iterations,
                      int threads) {
  const Stopwatch watch;
  const auto work = [&] { return run_until(engine, inputs, watch, seconds, iterations); };
  std::vector<std::future<Spans>> others;
  for (int thread = 1; thread < threads; ++thread) others.push_back(std::async(std::launch::async, work));
  Timing timing{.spans = work()};
  for (auto& other : others) {
    const Spans spans = other.get();
    timing.spans.insert(timing.spans.end(), spans.begin(), spans.end());
  }
  timing.seconds = watch.seconds();
  return timing;
}

}  // namespace

double Timing::percentile(double percent) const {
  return latencies[std::lround(percent / 100 * static_cast<double>(latencies.size() - 1))];
}

double Timing::mean() const {
  return std::accumulate(latencies.begin(), latencies.end(), 0.0) / static_cast<double>(latencies.size());
}

Timing time_runs(const Engine& engine, std::span<const Tensor> inputs, const TimingOptions& options) {
  const apps::ShownProgress progress;
  run_on_threads(engine, inputs, options.warm_up_seconds, 0, options.threads);
  Timing timing = run_on_threads(engine, inputs, options.seconds, std::max(options.iterations, 1), options.threads);
  for (const auto& [start, end] : timing.spans) timing.latencies.push_back(end - start);
  std::sort(timing.latencies.begin(), timing.latencies.end());
  return timing;
}

}  // namespace snugrt::cli
