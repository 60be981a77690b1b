#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

namespace snugrt {

/// Read-only bytes, with whatever keeps them alive: a mapped file, a vector, a caller's array. Cheap to copy.
/// They may lie at any alignment.
class Bytes {
 public:
  Bytes() = default;
  Bytes(std::span<const std::byte> view, std::shared_ptr<const void> owner) : view_(view), owner_(std::move(owner)) {}

  template <typename T>
  static Bytes own(std::vector<T> values) {
    auto owner = std::make_shared<const std::vector<T>>(std::move(values));
    const auto view = std::as_bytes(std::span(*owner));
    return {view, std::move(owner)};
  }

  const std::byte* data() const { return view_.data(); }
  std::size_t size() const { return view_.size(); }
  std::span<const std::byte> span() const { return view_; }
  Bytes slice(std::size_t offset, std::size_t size) const { return {view_.subspan(offset, size), owner_}; }

 private:
  std::span<const std::byte> view_;
  std::shared_ptr<const void> owner_;
};

}  // namespace snugrt
