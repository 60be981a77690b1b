#include "gpu_memory.h"

#include <fmt/core.h>

#include "gpu_blocks.h"

namespace snugrt::ort {
namespace {

bool is_nvidia_gpu(const OrtMemoryDevice* device) {
  const OrtEpApi& api = Ort::GetEpApi();
  return api.MemoryDevice_GetDeviceType(device) == OrtMemoryInfoDeviceType_GPU &&
         api.MemoryDevice_GetVendorId(device) == kNvidiaVendorId;
}

bool is_cpu(const OrtMemoryDevice* device) { return device_of(device).is_cpu(); }

Tensor bytes_of(const OrtValue* value) {
  return view_of(value, DType::U8, {static_cast<std::int64_t>(Ort::ConstValue(value).GetTensorSizeInBytes())});
}

}  // namespace

GpuAllocator::GpuAllocator(const OrtMemoryInfo* memory) : OrtAllocator{ORT_API_VERSION}, memory_(memory) {
  Alloc = [](OrtAllocator* self, std::size_t bytes) { return static_cast<GpuAllocator*>(self)->allocate(bytes); };
  Reserve = Alloc;
  Free = [](OrtAllocator*, void* address) { GpuBlocks::of_process().free(address); };
  Info = [](const OrtAllocator* self) { return static_cast<const GpuAllocator*>(self)->memory_; };
}

void* GpuAllocator::allocate(std::size_t bytes) noexcept {
  try {
    const DeviceId device = device_of(Ort::GetEpApi().MemoryInfo_GetMemoryDevice(memory_));
    return GpuBlocks::of_process().allocate(static_cast<std::int64_t>(bytes), device);
  } catch (const std::exception& error) {
    // This interface has no way to say why.
    fmt::print(stderr, "SnugRT: {}\n", error.what());
    return nullptr;
  }
}

GpuTransfer::GpuTransfer() : OrtDataTransferImpl{ORT_API_VERSION} {
  Release = [](OrtDataTransferImpl* self) noexcept { delete static_cast<GpuTransfer*>(self); };
  CanCopy = [](const OrtDataTransferImpl*, const OrtMemoryDevice* from, const OrtMemoryDevice* to) noexcept {
    return is_nvidia_gpu(from) ? is_nvidia_gpu(to) || is_cpu(to) : is_cpu(from) && is_nvidia_gpu(to);
  };
  CopyTensors = [](OrtDataTransferImpl*, const OrtValue** from, OrtValue** to, OrtSyncStream**,
                   std::size_t count) noexcept {
    return status_of([&] {
      std::vector<std::pair<Tensor, Tensor>> pairs;
      for (std::size_t i = 0; i < count; ++i) pairs.emplace_back(bytes_of(from[i]), bytes_of(to[i]));
      GpuBlocks::of_process().copy(pairs);
    });
  };
}

}  // namespace snugrt::ort
