#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

namespace snugrt::runtime {

/// The values made for the last few keys. Not thread-safe.
template <typename Value>
class RecentCache {
 public:
  using Key = std::vector<std::int64_t>;
  static constexpr std::size_t kCapacity = 32;

  template <typename Make>
  const std::shared_ptr<Value>& get(const Key& key, const Make& make) {
    auto found = std::find_if(entries_.begin(), entries_.end(), [&](const auto& entry) { return entry.first == key; });
    if (found == entries_.end()) {
      auto value = std::make_shared<Value>(make());
      if (entries_.size() == kCapacity) entries_.pop_back();
      found = entries_.emplace(entries_.end(), key, std::move(value));
    }
    std::rotate(entries_.begin(), found, found + 1);
    return entries_.front().second;
  }

  bool contains(const Key& key) const {
    return std::ranges::any_of(entries_, [&](const auto& entry) { return entry.first == key; });
  }

 private:
  std::vector<std::pair<Key, std::shared_ptr<Value>>> entries_;  ///< The most recent first.
};

}  // namespace snugrt::runtime
