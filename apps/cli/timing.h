#pragma once

#include <chrono>
#include <span>
#include <vector>

#include "snugrt/engine.h"

namespace snugrt::cli {

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

struct TimingOptions {
  double warm_up_seconds = 0.2;
  /// Each thread goes on until it has reached both of these.
  double seconds = 2;
  int iterations = 10;
  int threads = 1;
};

struct Timing {
  std::vector<double> latencies;                 ///< In milliseconds, ascending; never empty.
  std::vector<std::pair<double, double>> spans;  ///< Each run's start and end, in milliseconds.
  double seconds = 0;

  double percentile(double percent) const;
  double mean() const;
  double runs_per_second() const { return static_cast<double>(latencies.size()) / seconds; }
};

/// Times whole runs, from the call until the outputs are complete.
Timing time_runs(const Engine& engine, std::span<const Tensor> inputs, const TimingOptions& options);

}  // namespace snugrt::cli
