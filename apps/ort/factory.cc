// The plugin's entry points, and the devices that it offers.

#include <memory>

#include "gpu_memory.h"
#include "provider.h"
#include "snugrt/engine.h"
#include "snugrt/memory.h"

namespace snugrt::ort {
namespace {

constexpr char kDeviceKey[] = "device";

/// ONNX Runtime's own search for GPUs misses those in containers, so the plugin describes each itself.
struct Gpu {
  explicit Gpu(DeviceId id)
      : id(id),
        memory("Cuda", OrtMemoryInfoDeviceType_GPU, kNvidiaVendorId, id.ordinal, OrtDeviceMemoryType_DEFAULT,
               /*alignment=*/0, OrtDeviceAllocator) {
    OrtHardwareDevice* made = nullptr;
    Ort::ThrowOnError(Ort::GetEpApi().CreateHardwareDevice(OrtHardwareDeviceType_GPU, kNvidiaVendorId, id.ordinal,
                                                           "NVIDIA", nullptr, &made));
    hardware.reset(made);
  }

  DeviceId id;
  Ort::MemoryInfo memory;
  std::unique_ptr<OrtHardwareDevice, void (*)(OrtHardwareDevice*)> hardware{nullptr,
                                                                            Ort::GetEpApi().ReleaseHardwareDevice};
};

std::vector<Gpu> usable_gpus() {
  std::vector<Gpu> gpus;
  for (const DeviceId id : list_devices()) {
    if (!id.is_cpu()) gpus.emplace_back(id);
  }
  return gpus;
}

class Factory : public OrtEpFactory {
 public:
  Factory() : OrtEpFactory{ORT_API_VERSION} {
    GetName = [](const OrtEpFactory*) noexcept -> const char* { return kProviderName; };
    GetVendor = [](const OrtEpFactory*) noexcept { return "SnugRT"; };
    GetVendorId = [](const OrtEpFactory*) noexcept { return std::uint32_t{0}; };
    GetVersion = [](const OrtEpFactory* self) noexcept { return static_cast<const Factory*>(self)->version_.c_str(); };
    IsStreamAware = [](const OrtEpFactory*) noexcept { return false; };
    GetSupportedDevices = [](OrtEpFactory* self, const OrtHardwareDevice* const* found, std::size_t found_count,
                             OrtEpDevice** offered, std::size_t room, std::size_t* count) noexcept {
      return status_of([&] { *count = static_cast<Factory*>(self)->offer({found, found_count}, {offered, room}); });
    };
    CreateEp = [](OrtEpFactory*, const OrtHardwareDevice* const*, const OrtKeyValuePairs* const* metadata,
                  std::size_t count, const OrtSessionOptions* session, const OrtLogger* logger, OrtEp** made) noexcept {
      return status_of([&] {
        if (count != 1) throw Error("a session takes one of SnugRT's devices; the first is a GPU, if there is one");
        const DeviceId device = DeviceId::parse(Ort::ConstKeyValuePairs(metadata[0]).GetValue(kDeviceKey));
        *made = new Provider(device, *session, *logger);
      });
    };
    ReleaseEp = [](OrtEpFactory*, OrtEp* provider) noexcept { delete static_cast<Provider*>(provider); };
    CreateAllocator = [](OrtEpFactory*, const OrtMemoryInfo* memory, const OrtKeyValuePairs*,
                         OrtAllocator** made) noexcept { return status_of([&] { *made = new GpuAllocator(memory); }); };
    ReleaseAllocator = [](OrtEpFactory*, OrtAllocator* allocator) noexcept {
      delete static_cast<GpuAllocator*>(allocator);
    };
    CreateDataTransfer = [](OrtEpFactory* self, OrtDataTransferImpl** made) noexcept {
      return status_of([&] { *made = static_cast<Factory*>(self)->gpus_.empty() ? nullptr : new GpuTransfer(); });
    };
  }

 private:
  /// The GPUs come first.
  std::size_t offer(std::span<const OrtHardwareDevice* const> found, std::span<OrtEpDevice*> offered) {
    std::size_t count = 0;
    const auto add = [&](Ort::ConstHardwareDevice hardware, DeviceId id) {
      Ort::KeyValuePairs metadata;
      metadata.Add(kDeviceKey, id.name().c_str());
      return offered[count++] = Ort::EpDevice(*this, hardware, metadata.GetConst()).release();
    };
    for (const Gpu& gpu : gpus_) {
      if (count == offered.size()) break;
      OrtEpDevice* device = add(Ort::ConstHardwareDevice(gpu.hardware.get()), gpu.id);
      Ort::ThrowOnError(Ort::GetEpApi().EpDevice_AddAllocatorInfo(device, gpu.memory));
    }
    for (const OrtHardwareDevice* hardware : found) {
      if (count == offered.size() || Ort::ConstHardwareDevice(hardware).Type() != OrtHardwareDeviceType_CPU) continue;
      add(Ort::ConstHardwareDevice(hardware), {});
      break;
    }
    return count;
  }

  std::string version_ = version();
  std::vector<Gpu> gpus_ = usable_gpus();
};

}  // namespace
}  // namespace snugrt::ort

extern "C" SNUGRT_API OrtStatus* CreateEpFactories(const char* /*registered_name*/, const OrtApiBase* host,
                                                   const OrtLogger* /*logger*/, OrtEpFactory** factories,
                                                   std::size_t /*room*/, std::size_t* count) {
  const OrtApi* api = host->GetApi(ORT_API_VERSION);
  if (api == nullptr) return host->GetApi(1)->CreateStatus(ORT_EP_FAIL, "SnugRT's plugin needs a newer ONNX Runtime");
  Ort::InitApi(api);
  return snugrt::ort::status_of([&] {
    factories[0] = new snugrt::ort::Factory();
    *count = 1;
  });
}

extern "C" SNUGRT_API OrtStatus* ReleaseEpFactory(OrtEpFactory* factory) {
  delete static_cast<snugrt::ort::Factory*>(factory);
  return nullptr;
}
