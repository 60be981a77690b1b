#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string_view>

#include "snugrt/error.h"

namespace snugrt {

struct Progress {
  std::string_view stage;          ///< "importing", "compiling", "tuning", "loading weights", "saving", ...
  std::optional<double> fraction;  ///< Of that stage, where it is known.
};

/// While one lives, long work on its thread (compile, load, refit, wake, save, run) calls `observe`, at most 20 times a
/// second. To cancel the work, throw from there something that is not an Error: it reaches the caller, and no engine or
/// file is left half made. `observe` must not call SnugRT.
class SNUGRT_API ProgressScope {
 public:
  explicit ProgressScope(std::function<void(const Progress&)> observe);
  ~ProgressScope();
  ProgressScope(const ProgressScope&) = delete;
  ProgressScope& operator=(const ProgressScope&) = delete;

  /// Tells this thread's innermost scope, if it has one and a report is due.
  static void report(std::string_view stage, std::optional<double> fraction = std::nullopt);
  /// Repeats the last report, for work that does not know what it is part of. Before any, the stage is "running".
  static void report_again();

 private:
  std::function<void(const Progress&)> observe_;
  std::chrono::steady_clock::time_point due_;
  Progress last_{"running"};
  ProgressScope* outer_;
};

/// Draws progress on one line of standard error, if that is a terminal and the work has lasted a second. The line goes
/// when the meter does.
class SNUGRT_API ProgressMeter {
 public:
  ProgressMeter() = default;
  ~ProgressMeter();
  ProgressMeter(const ProgressMeter&) = delete;
  ProgressMeter& operator=(const ProgressMeter&) = delete;

  void show(const Progress& progress);

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  bool drawn_ = false;
};

}  // namespace snugrt
