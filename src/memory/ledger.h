#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "memory/device_memory.h"
#include "snugrt/memory.h"

namespace snugrt::memory {

class Heap;

/// Who holds memory, and what for. The ledger keeps `bytes`.
using Account = std::shared_ptr<MemoryRow>;

inline std::int64_t round_up(std::int64_t bytes, std::int64_t multiple) {
  return (bytes + multiple - 1) / multiple * multiple;
}

/// The one record of a device's memory. Its heaps map every page through it, so the budget cannot be passed.
/// Thread-safe. It outlives its heaps.
class Ledger {
 public:
  Ledger(DeviceMemory& device, std::string device_name);

  Account open_account(std::string owner, std::string purpose);

  /// Throws OutOfBudget unless `bytes` more would fit beside all that is not idle. It allocates nothing.
  void require_room(std::int64_t bytes, const MemoryRow& account);
  /// The most that could be added now: what the budget or the device has left, counting idle pages as free.
  std::int64_t room();

  std::optional<std::int64_t> budget();
  void set_budget(std::optional<std::int64_t> bytes);
  /// Unmaps every page that no block uses.
  void trim();
  MemoryReport report();
  void reset_peak();

 private:
  friend class Heap;

  // These need the mutex held.
  void make_room(std::int64_t bytes, const MemoryRow& account);
  void trim_heaps();
  std::vector<MemoryRow> rows() const;
  std::string holders() const;
  [[noreturn]] void refuse(std::int64_t bytes, const MemoryRow& account, bool over_budget) const;

  DeviceMemory& device_;
  const std::string device_name_;
  const std::int64_t capacity_;

  std::mutex mutex_;
  std::vector<Heap*> heaps_;
  std::vector<std::weak_ptr<MemoryRow>> accounts_;
  std::optional<std::int64_t> budget_;
  std::int64_t mapped_ = 0;
  std::int64_t peak_ = 0;
  std::int64_t held_ = 0;  ///< The part of mapped_ that is in blocks.
};

}  // namespace snugrt::memory
