#include "snugrt/progress.h"

#include <fmt/core.h>
#include <unistd.h>

#include <cstdio>
#include <utility>

namespace snugrt {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kInterval(50);
constexpr char kClearLine[] = "\r\033[K";

thread_local ProgressScope* innermost = nullptr;

}  // namespace

ProgressScope::ProgressScope(std::function<void(const Progress&)> observe)
    : observe_(std::move(observe)), due_(Clock::now() + kInterval), outer_(std::exchange(innermost, this)) {}

ProgressScope::~ProgressScope() { innermost = outer_; }

void ProgressScope::report(std::string_view stage, std::optional<double> fraction) {
  if (innermost != nullptr) innermost->last_ = {stage, fraction};
  report_again();
}

void ProgressScope::report_again() {
  if (innermost == nullptr || Clock::now() < innermost->due_) return;
  innermost->due_ = Clock::now() + kInterval;
  innermost->observe_(innermost->last_);
}

ProgressMeter::~ProgressMeter() {
  if (drawn_) std::fputs(kClearLine, stderr);
}

void ProgressMeter::show(const Progress& progress) {
  constexpr int kWidth = 30;
  const auto seconds = std::chrono::duration_cast<std::chrono::seconds>(Clock::now() - start_).count();
  if (seconds < 1 || isatty(STDERR_FILENO) == 0) return;
  std::string line = fmt::format("{}{:3} s  {}", kClearLine, seconds, progress.stage);
  if (progress.fraction) {
    line += fmt::format(" [{:{}}]", std::string(static_cast<int>(*progress.fraction * kWidth), '#'), kWidth);
  }
  std::fputs(line.c_str(), stderr);
  drawn_ = true;
}

}  // namespace snugrt
