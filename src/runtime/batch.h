#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "runtime/device.h"
#include "runtime/schedule.h"

namespace snugrt::runtime {

/// A segment's launches at one set of symbol values. Running it again evaluates nothing.
class Batch {
 public:
  Batch(const Schedule& schedule, const Segment& segment, std::span<const std::int64_t> symbols);

  /// Points the calls at the buffers. Both lists are by BufferId.
  std::span<const Call> bind(std::span<std::byte* const> addresses, std::span<const std::int64_t> sizes);
  /// Queues the calls. With `may_record`, a batch that recurs is recorded, and from then on replayed.
  void submit(const Executable& code, Stream stream, std::uint32_t* fault, bool may_record);

 private:
  void resolve(const Schedule& schedule, std::span<const engine::Step> steps, std::span<const std::int64_t> symbols);

  std::vector<Call> calls_;
  // The arguments of all calls, end to end.
  std::vector<engine::BufferId> buffers_;
  std::vector<std::byte*> addresses_;
  std::vector<std::int64_t> sizes_;
  std::vector<std::int64_t> parameters_;

  std::unique_ptr<Recording> recording_;
  int plain_runs_ = 0;  ///< Since it was made, or lost its recording.
};

}  // namespace snugrt::runtime
