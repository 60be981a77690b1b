#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

#include "runtime/device.h"

namespace snugrt::cuda {

/// Differs between the GPUs of one machine, however each process numbers them.
std::int64_t bus_address(int ordinal);

/// A communicator over one GPU of each rank. The NCCL library is loaded when the first is made.
class Nccl {
 public:
  /// Every rank makes one at the same time. `share` gives every rank the bytes of rank 0.
  Nccl(int ordinal, int rank, int ranks, const std::function<void(std::span<std::byte>)>& share);
  Nccl(const Nccl&) = delete;
  Nccl& operator=(const Nccl&) = delete;
  ~Nccl();

  /// Throws Error if the library cannot be loaded.
  static void load();

  /// Queues the sum over all ranks.
  void sum(const float* parts, float* totals, std::int64_t count, runtime::Stream stream) const;

 private:
  int ordinal_;
  void* communicator_ = nullptr;
};

}  // namespace snugrt::cuda
