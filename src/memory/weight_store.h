#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "base/hash.h"
#include "memory/heap.h"

namespace snugrt::memory {

/// A device's constants, each held once however many engines use it. Thread-safe.
class WeightStore {
  struct Entry;

 public:
  /// One engine's hold on a constant. The address lasts as long as any hold; the memory while any hold is awake.
  class Hold {
   public:
    Hold() = default;
    Hold(Hold&&) = default;
    ~Hold() { sleep(); }

    std::byte* data() const;
    bool has_memory() const;
    /// Unless another hold is awake, gives the constant memory and calls `fill` to write it.
    void wake(const Account& account, const std::function<void(std::byte*)>& fill);
    void sleep() noexcept;

   private:
    friend class WeightStore;
    std::shared_ptr<Entry> entry_;
    Account account_;  ///< Set while it is awake.
  };

  explicit WeightStore(Ledger& ledger) : heap_(ledger, Heap::Use::Weights) {}

  /// A hold, asleep, on the constant whose contents `key` stands for.
  Hold hold(const Digest& key, std::int64_t bytes, const MemoryRow& purpose);
  /// Memory among the weights that is not shared.
  Block place(std::int64_t bytes, const MemoryRow& purpose) { return heap_.place(bytes, purpose); }
  /// Forgets the constants that nothing holds.
  void sweep();

 private:
  Heap heap_;
  std::mutex mutex_;
  std::map<Digest, std::weak_ptr<Entry>> entries_;
};

}  // namespace snugrt::memory
