#pragma once

#include "host.h"

// What ONNX Runtime needs to keep tensors on a GPU: for I/O binding, and between the parts of a model.

namespace snugrt::ort {

inline constexpr std::uint32_t kNvidiaVendorId = 0x10DE;

/// Draws on SnugRT's pool, so that the ledger and the budget cover these tensors too.
class GpuAllocator : public OrtAllocator {
 public:
  explicit GpuAllocator(const OrtMemoryInfo* memory);

 private:
  void* allocate(std::size_t bytes) noexcept;

  const OrtMemoryInfo* memory_;
};

/// Copies to, from and between NVIDIA GPUs.
struct GpuTransfer : OrtDataTransferImpl {
  GpuTransfer();
};

}  // namespace snugrt::ort
