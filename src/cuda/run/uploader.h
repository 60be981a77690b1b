#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "cuda/run/event.h"

namespace snugrt::cuda {

/// Copies pageable host memory to the device through two page-locked buffers, filling one while the other is sent.
/// Not thread-safe. Its context must be current.
class Uploader {
 public:
  static constexpr std::int64_t kPieceBytes = 1 << 20;

  explicit Uploader(CUcontext context);
  ~Uploader();

  void upload(std::byte* to, const std::byte* from, std::int64_t bytes, CUstream stream);

 private:
  std::array<Event, 2> sent_;
  void* pieces_ = nullptr;
  int next_ = 0;
};

}  // namespace snugrt::cuda
