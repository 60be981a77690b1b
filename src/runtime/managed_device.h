#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "memory/heap.h"
#include "memory/ledger.h"
#include "memory/weight_store.h"
#include "runtime/device.h"
#include "runtime/staging.h"
#include "snugrt/tensor.h"

namespace snugrt::runtime {

/// A place in the scratch pool: what one run has to itself while it is under way. Runs in turn use the same lane.
struct Lane {
  Lane(Device& device, memory::Ledger& ledger, int position);
  Lane(const Lane&) = delete;
  Lane& operator=(const Lane&) = delete;
  ~Lane() { device.destroy_stream(stream); }

  Device& device;
  const int position;
  memory::Heap scratch;
  const std::unique_ptr<Event> event;
  const Stream stream;
  /// The caller's stream on which the last run may still be working. `event` then marks its end.
  std::optional<Stream> unfinished_on;
  std::unique_ptr<Staging> staging;  ///< Made by the first run that has a use for it, and dropped by a trim.
  bool busy = false;
};

/// A Device, with the ledger, the scratch pool and the weight store that all its engines share. Thread-safe.
class ManagedDevice {
  struct LaneReturner {
    ManagedDevice* device;
    void operator()(Lane* lane) const;
  };

 public:
  using Lease = std::unique_ptr<Lane, LaneReturner>;

  ManagedDevice(Device& device, DeviceId id);

  Device& device() const { return device_; }
  DeviceId id() const { return id_; }
  memory::Ledger& ledger() { return ledger_; }
  memory::WeightStore& weights() { return weights_; }

  /// Leases a lane, and has `acquire` allocate a run's memory. If that throws OutOfBudget, which must leave nothing
  /// allocated, it is tried again as other runs finish. The run's memory must be freed before its lease.
  Lease admit(const std::function<void(Lane&)>& acquire);

  /// Memory that is freed only when no queued work uses it.
  memory::Block allocate_temporary(std::int64_t bytes, const memory::Account& account) {
    return temporaries_.allocate(bytes, account);
  }
  /// Memory for a caller, who may free it with work on `stream` still queued. Only that stream gets it again.
  memory::Block allocate_result(std::int64_t bytes, const memory::Account& account, Stream stream);

  /// Gives all that is idle back to the system.
  void trim();

 private:
  Lease lease_lane(int& others_busy);

  Device& device_;
  const DeviceId id_;
  memory::Ledger ledger_;
  memory::WeightStore weights_;
  memory::Heap temporaries_;

  std::mutex results_mutex_;
  std::map<Stream, std::unique_ptr<memory::Heap>> results_;

  /// One run at a time gathers its memory, so that two never hold half each and wait for one another.
  std::mutex admission_mutex_;
  std::mutex lanes_mutex_;
  std::condition_variable lane_returned_;
  std::vector<std::unique_ptr<Lane>> lanes_;
  int busy_lanes_ = 0;
};

/// A tensor that owns `block`.
Tensor tensor_on(memory::Block block, DType dtype, Extents shape, DeviceId device);

/// Throws Error if an extent is negative or the size is beyond any memory.
std::int64_t tensor_bytes(DType dtype, const Extents& shape);

/// "[2, 3]"
std::string to_string(const Extents& shape);

}  // namespace snugrt::runtime
