#include "cuda/run/device.h"

#include <array>
#include <mutex>
#include <optional>

#include "base/error.h"
#include "base/process.h"
#include "cuda/run/event.h"
#include "cuda/run/executable.h"
#include "cuda/run/uploader.h"

namespace snugrt::cuda {
namespace {

using runtime::Stream;

/// Zero for pageable host memory.
unsigned memory_type(const std::byte* address) {
  unsigned type = 0;
  void* answer = &type;
  CUpointer_attribute question = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
  SNUGRT_CU(cuPointerGetAttributes, 1, &question, &answer, device_address(address));
  return type;
}

class Device final : public runtime::Device {
 public:
  explicit Device(int ordinal)
      : ordinal_(ordinal), properties_(properties_of(ordinal)), context_(primary_context(ordinal)) {
    allocation_.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    allocation_.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    allocation_.location.id = ordinal;
    SNUGRT_CU(cuMemGetAllocationGranularity, &page_bytes_, &allocation_, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
  }

  std::string name() const override { return fmt::format("cuda:{}", ordinal_); }
  std::string description() const override { return properties_.description; }
  std::string target() const override { return properties_.target; }
  bool is_host() const override { return false; }
  std::int64_t page_bytes() const override { return static_cast<std::int64_t>(page_bytes_); }

  std::byte* reserve(std::int64_t bytes) override {
    const CurrentContext current(context_);
    CUdeviceptr address = 0;
    SNUGRT_CU(cuMemAddressReserve, &address, bytes, 0, 0, 0);
    return reinterpret_cast<std::byte*>(address);
  }

  void unreserve(std::byte* address, std::int64_t bytes) noexcept override {
    const CurrentContext current(context_);
    driver().cuMemAddressFree(device_address(address), bytes);
  }

  bool map(std::byte* address, std::int64_t bytes) override {
    const CurrentContext current(context_);
    const Driver& cu = driver();
    CUmemGenericAllocationHandle pages = 0;
    CUresult result = cu.cuMemCreate(&pages, bytes, &allocation_, 0);
    if (result == CUDA_SUCCESS) {
      result = cu.cuMemMap(device_address(address), bytes, 0, pages, 0);
      cu.cuMemRelease(pages);  // The mapping keeps them.
    }
    if (result == CUDA_SUCCESS) {
      const CUmemAccessDesc access{allocation_.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
      result = cu.cuMemSetAccess(device_address(address), bytes, &access, 1);
      if (result != CUDA_SUCCESS) unmap(address, bytes);
    }
    if (result == CUDA_ERROR_OUT_OF_MEMORY) return false;
    check_driver(result, "mapping GPU memory");
    return true;
  }

  void unmap(std::byte* address, std::int64_t bytes) noexcept override {
    const CurrentContext current(context_);
    driver().cuMemUnmap(device_address(address), bytes);
  }

  void drain() noexcept override {
    const CurrentContext current(context_);
    driver().cuCtxSynchronize();
  }

  Capacity capacity() const override {
    const CurrentContext current(context_);
    std::size_t free = 0;
    std::size_t total = 0;
    SNUGRT_CU(cuMemGetInfo, &free, &total);
    return {static_cast<std::int64_t>(total), static_cast<std::int64_t>(free)};
  }

  /// The driver's interface has no figure for one process, so this counts any others on the GPU too.
  std::int64_t process_bytes() const override {
    const Capacity now = capacity();
    return now.total_bytes - now.free_bytes;
  }

  /// Gives back what the context sets aside for stacks. The driver grows it again for a kernel that needs one.
  void shrink_context() override {
    const CurrentContext current(context_);
    SNUGRT_CU(cuCtxSetLimit, CU_LIMIT_STACK_SIZE, 0);
  }

  std::unique_ptr<runtime::Executable> load(const engine::Program& program,
                                            std::span<const engine::Launch* const> launches) override {
    return load_executable(context_, properties_.capability >= 90, program, launches);
  }

  std::byte* allocate_host(std::int64_t bytes) override {
    const CurrentContext current(context_);
    void* address = nullptr;
    SNUGRT_CU(cuMemHostAlloc, &address, bytes, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
    return static_cast<std::byte*>(address);
  }

  void free_host(std::byte* address, std::int64_t /*bytes*/) noexcept override {
    const CurrentContext current(context_);
    driver().cuMemFreeHost(address);
  }

  void copy(std::byte* to, const std::byte* from, std::int64_t bytes, Stream stream) override {
    if (bytes == 0) return;
    const CurrentContext current(context_);
    if (bytes > Uploader::kPieceBytes && memory_type(from) == 0 && memory_type(to) == CU_MEMORYTYPE_DEVICE) {
      // If another thread is uploading, the driver stages this copy itself.
      if (const std::unique_lock lock(uploader_mutex_, std::try_to_lock); lock) {
        if (!uploader_) uploader_.emplace(context_);
        return uploader_->upload(to, from, bytes, static_cast<CUstream>(stream));
      }
    }
    SNUGRT_CU(cuMemcpyAsync, device_address(to), device_address(from), bytes, static_cast<CUstream>(stream));
  }

  Stream create_stream() override {
    const CurrentContext current(context_);
    CUstream stream = nullptr;
    SNUGRT_CU(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    return stream;
  }

  void destroy_stream(Stream stream) noexcept override {
    const CurrentContext current(context_);
    driver().cuStreamDestroy(static_cast<CUstream>(stream));
  }

  // A caller's graph would go on using scratch that the run has given back.
  void check_stream(Stream stream) const override {
    const CurrentContext current(context_);
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    SNUGRT_CU(cuStreamIsCapturing, static_cast<CUstream>(stream), &status);
    check(
        status == CU_STREAM_CAPTURE_STATUS_NONE,
        "a run cannot be captured into a CUDA graph; call it outside the capture, where it replays a graph of its own");
  }

  void synchronize(Stream stream) override {
    const CurrentContext current(context_);
    SNUGRT_CU(cuStreamSynchronize, static_cast<CUstream>(stream));
  }

  std::unique_ptr<runtime::Event> create_event(bool timed) override { return std::make_unique<Event>(context_, timed); }

  void trim() override {
    const CurrentContext current(context_);
    const std::lock_guard lock(uploader_mutex_);
    uploader_.reset();
  }

 private:
  int ordinal_;
  Properties properties_;
  CUcontext context_;
  CUmemAllocationProp allocation_{};
  std::size_t page_bytes_ = 0;
  std::mutex uploader_mutex_;
  std::optional<Uploader> uploader_;
};

}  // namespace

int device_count() noexcept {
  try {
    int count = 0;
    SNUGRT_CU(cuDeviceGetCount, &count);
    return count;
  } catch (const Error&) {
    return 0;
  }
}

Properties properties_of(int ordinal) {
  int count = 0;
  SNUGRT_CU(cuDeviceGetCount, &count);
  check(ordinal >= 0 && ordinal < count, "there is no cuda:{}: this machine has {} GPU(s)", ordinal, count);
  CUdevice device = 0;
  SNUGRT_CU(cuDeviceGet, &device, ordinal);
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    SNUGRT_CU(cuDeviceGetAttribute, &value, which, device);
    return value;
  };
  std::array<char, 256> name{};
  SNUGRT_CU(cuDeviceGetName, name.data(), name.size() - 1, device);

  Properties properties{name.data(), environment_variable("SNUGRT_CUDA_TARGET")};
  properties.capability = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                          attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  properties.multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  properties.l2_bytes = attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
  check(properties.capability >= 80, "{} is sm_{}, and SnugRT needs sm_80 or later", properties.description,
        properties.capability);
  if (properties.target.empty()) {
    properties.target = fmt::format("sm_{}{}", properties.capability, properties.capability == 90 ? "a" : "");
  }
  return properties;
}

std::unique_ptr<runtime::Device> make_device(int ordinal) { return std::make_unique<Device>(ordinal); }

}  // namespace snugrt::cuda
