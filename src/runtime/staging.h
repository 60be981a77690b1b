#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "memory/heap.h"
#include "runtime/device.h"

namespace snugrt::runtime {

/// Page-locked host memory through which a run's small tensors pass. Those in neighbouring blocks go in one copy, and
/// none makes the host wait, as each download into pageable memory would. Not thread-safe.
class Staging {
 public:
  /// Beyond this, a copy's fixed cost no longer matters.
  static constexpr std::int64_t kBytes = std::int64_t{1} << 20;

  /// Throws OutOfBudget if the host has no room for it.
  Staging(Device& device, memory::Ledger& host);
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging() { device_.free_host(memory_, kBytes); }

  // Each adds to what `queue` will copy, or returns false if there is no room.
  bool upload(const memory::Block& to, const std::byte* from, std::int64_t bytes);
  bool download(std::byte* to, const memory::Block& from, std::int64_t bytes);

  void queue(Stream stream);
  /// Completes the downloads, once their stream has finished.
  void deliver() const;
  /// No queued work may still use it.
  void clear();

 private:
  struct Copy {
    std::byte* to;
    const std::byte* from;
    std::int64_t bytes;
  };

  void add(const Copy& copy);

  Device& device_;
  const memory::Charge charge_;
  std::byte* const memory_;
  std::int64_t used_ = 0;
  std::vector<Copy> unqueued_;
  std::vector<Copy> deliveries_;
};

}  // namespace snugrt::runtime
