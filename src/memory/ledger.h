#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "memory/device_memory.h"
#include "snugrt/error.h"
#include "snugrt/memory.h"

namespace snugrt::memory {

class Heap;

/// Who holds memory, and what for. The ledger keeps `bytes`.
using Account = std::shared_ptr<MemoryRow>;

/// The one record of a device's memory. Its heaps map every page through it, so the budget cannot be passed.
/// Thread-safe. It outlives its heaps.
class Ledger {
 public:
  Ledger(DeviceMemory& device, std::string device_name);

  Account open_account(std::string owner, std::string purpose);

  /// Throws OutOfBudget unless `bytes` more would fit beside all that is not idle. It allocates nothing.
  void require_room(std::int64_t bytes, const MemoryRow& account);
  /// Calls `allocate`, which takes `bytes` in several pieces, and frees them if one is refused. A refusal, whether
  /// foreseen or not, quotes the whole.
  template <typename Allocate>
  void allocate_together(std::int64_t bytes, const MemoryRow& account, const Allocate& allocate) {
    require_room(bytes, account);
    try {
      allocate();
    } catch (const Refusal& refusal) {
      refuse_whole(refusal, bytes, account);
    }
  }
  /// The most that could be added now: what the budget or the device has left, counting idle pages as free.
  std::int64_t room();

  /// A sentence that names the largest.
  std::string describe_holders();

  std::optional<std::int64_t> budget();
  void set_budget(std::optional<std::int64_t> bytes);
  /// Unmaps every page that no block uses.
  void trim();
  MemoryReport report();
  void reset_peak();

 private:
  friend class Charge;
  friend class Heap;

  struct Refusal : OutOfBudget {
    Refusal(const std::string& message, const Ledger* ledger, bool over_budget)
        : OutOfBudget(message), ledger(ledger), over_budget(over_budget) {}
    const Ledger* ledger;
    bool over_budget;
  };

  [[noreturn]] void refuse_whole(const Refusal& of_a_piece, std::int64_t bytes, const MemoryRow& account);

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

/// While it lives, the ledger counts memory that cannot come from a heap.
class Charge {
 public:
  /// Throws OutOfBudget if there is no room.
  Charge(Ledger& ledger, std::int64_t bytes, Account account);
  Charge(const Charge&) = delete;
  Charge& operator=(const Charge&) = delete;
  ~Charge();

 private:
  void enter(std::int64_t bytes);

  Ledger& ledger_;
  const std::int64_t bytes_;
  const Account account_;
};

}  // namespace snugrt::memory
