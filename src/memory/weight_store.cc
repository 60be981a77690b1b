#include "memory/weight_store.h"

#include <algorithm>

namespace snugrt::memory {

struct WeightStore::Entry {
  Block block;
  std::mutex mutex;
  std::vector<Account> awake;  ///< The first one pays.
};

std::byte* WeightStore::Hold::data() const { return entry_->block.data(); }

bool WeightStore::Hold::has_memory() const {
  const std::lock_guard lock(entry_->mutex);
  return !entry_->awake.empty();
}

void WeightStore::Hold::wake(const Account& account, const std::function<void(std::byte*)>& fill) {
  if (account_) return;
  const std::lock_guard lock(entry_->mutex);
  if (entry_->awake.empty()) {
    entry_->block.commit(account);
    try {
      fill(entry_->block.data());
    } catch (...) {
      entry_->block.decommit();
      throw;
    }
  }
  entry_->awake.push_back(account);
  account_ = account;
}

void WeightStore::Hold::sleep() noexcept {
  if (!account_) return;
  const std::lock_guard lock(entry_->mutex);
  std::vector<Account>& awake = entry_->awake;
  awake.erase(std::find(awake.begin(), awake.end(), account_));
  account_.reset();
  if (awake.empty()) {
    entry_->block.decommit();
  } else {
    entry_->block.commit(awake.front());
  }
}

WeightStore::Hold WeightStore::hold(const Digest& key, std::int64_t bytes, const MemoryRow& purpose) {
  const std::lock_guard lock(mutex_);
  Hold hold;
  hold.entry_ = entries_[key].lock();
  if (!hold.entry_) {
    hold.entry_ = std::make_shared<Entry>();
    hold.entry_->block = heap_.place(bytes, purpose);
    entries_[key] = hold.entry_;
  }
  return hold;
}

void WeightStore::sweep() {
  const std::lock_guard lock(mutex_);
  std::erase_if(entries_, [](const auto& entry) { return entry.second.expired(); });
}

}  // namespace snugrt::memory
