#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "runtime/device.h"
#include "runtime/recent_cache.h"
#include "runtime/schedule.h"

namespace snugrt::runtime {

/// A segment's launches at one set of symbol values. Running it again evaluates nothing.
class Batch {
 public:
  /// Makes it the batch of these values, always for the same segment. While its branches go the
  /// same way, only the parameters that are not constant are worked out again.
  void resolve(const Schedule& schedule, const Segment& segment, std::span<const std::int64_t> symbols);

  /// Points the calls at the buffers. Both lists are by BufferId.
  std::span<const Call> bind(std::span<std::byte* const> addresses, std::span<const std::int64_t> sizes);
  /// Queues the calls. With `may_record`, a batch that recurs is recorded, and from then on replayed.
  void submit(const Executable& code, Stream stream, std::uint32_t* fault, bool may_record);

 private:
  void add_calls(const Schedule& schedule, std::span<const engine::Step> steps, std::span<const std::int64_t> symbols);

  std::vector<Call> calls_;
  // The arguments of all calls, end to end.
  std::vector<engine::BufferId> buffers_;
  std::vector<std::byte*> addresses_;
  std::vector<std::int64_t> sizes_;
  std::vector<std::int64_t> parameters_;

  bool resolved_ = false;
  std::vector<std::pair<const sym::Expr*, bool>> branches_;         ///< Each condition met, and whether it held.
  std::vector<std::pair<const sym::Expr*, std::size_t>> formulas_;  ///< With their places in parameters_.

  std::unique_ptr<Recording> recording_;
  int plain_runs_ = 0;  ///< Since it was resolved.
};

/// The batches of one segment. Not thread-safe.
class Batches {
 public:
  void start_run() {
    lookups_ = 0;
    outgrown_ = false;
  }
  /// Valid until the next call.
  Batch& at(const Schedule& schedule, const Segment& segment, std::span<const std::int64_t> symbols);

 private:
  RecentCache<Batch> recent_;
  std::vector<std::int64_t> key_;
  /// Serves the turns of a loop for which the cache has no room. They would only evict the next run's first turns.
  Batch passing_;
  std::size_t lookups_ = 0;  ///< In this run.
  bool outgrown_ = false;    ///< Likewise.
};

}  // namespace snugrt::runtime
