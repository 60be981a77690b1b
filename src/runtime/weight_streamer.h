#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>

#include "runtime/device.h"
#include "runtime/streaming_plan.h"

namespace snugrt::runtime {

/// Carries out a StreamingPlan. Thread-safe: runs take turns, as there is one window.
class WeightStreamer {
 public:
  /// Writes a constant to host memory.
  using Pack = std::function<void(int constant, std::byte* to)>;

  /// For a GPU the constants wait in page-locked host memory, and are copied into `window` on a stream of their own.
  /// The CPU reads them in place from a temporary file and drops the pages after use; `window` stays untouched, and
  /// stands for those pages in the ledger. `plan` outlives the result. Up to `threads` may call `pack` at once.
  static std::unique_ptr<WeightStreamer> create(Device& device, const StreamingPlan& plan, std::byte* window,
                                                const Pack& pack, int threads);
  virtual ~WeightStreamer() = default;

  /// Where kernels find the constant of StreamingPlan::transfers[transfer].
  virtual std::byte* address(std::size_t transfer) const = 0;

  /// Calls `queue_step` for each of the program's `steps`, with the constants that it needs in place, and waits.
  void run(Stream stream, int steps, const std::function<void(int step)>& queue_step);
  /// How long it takes to bring a run's constants, on their own. The first call measures it.
  double copy_seconds();

 private:
  virtual void run_alone(Stream stream, int steps, const std::function<void(int)>& queue_step) = 0;
  virtual void bring_all() = 0;

  std::mutex mutex_;
  double copy_seconds_ = 0;
};

}  // namespace snugrt::runtime
