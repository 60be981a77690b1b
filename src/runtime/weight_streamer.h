#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "base/bytes.h"
#include "runtime/device.h"
#include "runtime/streaming_plan.h"

namespace snugrt::runtime {

/// Carries out a StreamingPlan. For a GPU the constants wait in page-locked host memory and are copied on a stream of
/// their own; for the CPU they wait in a temporary file. Thread-safe: runs take turns, as there is one window.
class WeightStreamer {
 public:
  /// `pack` writes a constant to host memory.
  WeightStreamer(Device& device, StreamingPlan plan, std::byte* window,
                 const std::function<void(int constant, std::byte* to)>& pack);

  /// Calls `queue_step` for each of the program's `steps`, between the copies and waits that they need on `stream`.
  void run(Stream stream, int steps, const std::function<void(int step)>& queue_step);

  /// How long a run's copies take on their own. The first call measures it.
  double copy_seconds();

 private:
  void copy(std::size_t transfer);

  Device& device_;
  const StreamingPlan plan_;
  std::byte* const window_;
  std::vector<Bytes> sources_;                   ///< By transfer.
  std::vector<std::unique_ptr<Event>> arrived_;  ///< Likewise.
  const std::unique_ptr<Event> step_done_;
  const std::shared_ptr<void> copies_;  ///< Their stream.
  std::mutex mutex_;
  double copy_seconds_ = 0;
};

}  // namespace snugrt::runtime
