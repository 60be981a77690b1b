#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

namespace snugrt::cpu {

/// Cache-sized working memory from a stack that belongs to the calling thread. What it takes goes back when it ends,
/// and only the thread's newest arena may take. Anything that grows with a tensor belongs in a planned workspace.
class Arena {
 public:
  Arena();
  ~Arena();
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;

  /// Uninitialised, aligned to a cache line, and followed by one more that may be read and written.
  template <typename T>
  T* take(std::int64_t count) {
    return reinterpret_cast<T*>(take_bytes(static_cast<std::size_t>(count) * sizeof(T)));
  }

 private:
  struct Stack;
  std::byte* take_bytes(std::size_t bytes);

  Stack* stack_;
  std::size_t mark_;
  std::vector<std::unique_ptr<std::byte[]>> overflow_;
};

}  // namespace snugrt::cpu
