#include "api/devices.h"

#include <charconv>
#include <map>
#include <mutex>

#include "base/error.h"
#include "base/process.h"
#include "cpu/run/device.h"
#include "cuda/run/device.h"
#include "snugrt/memory.h"

namespace snugrt {
namespace {

struct OpenDevice {
  explicit OpenDevice(DeviceId id)
      : device(id.is_cpu() ? cpu::make_device() : cuda::make_device(id.ordinal)),
        managed(*device, id),
        tensors(managed.ledger().open_account("caller", "inputs and outputs")) {}

  std::unique_ptr<runtime::Device> device;
  runtime::ManagedDevice managed;
  memory::Account tensors;
};

OpenDevice& open_device(DeviceId id) {
  api::refuse_after_fork();
  watch_for_fork();
  static std::mutex mutex;
  static auto* const devices = new std::map<std::string, OpenDevice>;  // Tensors may outlive main.
  const std::lock_guard lock(mutex);
  return devices->try_emplace(id.name(), id).first->second;
}

bool is_usable_gpu(int ordinal) {
  try {
    return ordinal < cuda::device_count() && cuda::properties_of(ordinal).capability > 0;
  } catch (const Error&) {
    return false;
  }
}

runtime::ManagedDevice& named(std::string_view name) { return api::managed_device(DeviceId::parse(name)); }

}  // namespace

runtime::ManagedDevice& api::managed_device(DeviceId id) { return open_device(id).managed; }

void api::refuse_after_fork() {
  check(!is_forked_child(),
        "SnugRT was in use before this process was forked, and its threads and GPU context do not survive a fork; "
        "start the process with spawn or exec, or fork first");
}

DeviceId DeviceId::parse(std::string_view name) {
  if (name == "auto") return {is_usable_gpu(0) ? Kind::Cuda : Kind::Cpu};
  if (name == "cpu") return {Kind::Cpu};
  if (name == "cuda") return {Kind::Cuda};
  if (constexpr std::string_view kPrefix = "cuda:"; name.starts_with(kPrefix)) {
    int ordinal = -1;
    const char* end = name.data() + name.size();
    if (std::from_chars(name.data() + kPrefix.size(), end, ordinal).ptr == end && ordinal >= 0) {
      return {Kind::Cuda, ordinal};
    }
  }
  fail("unknown device '{}'; the choices are auto, cpu, cuda and cuda:N", name);
}

Tensor Tensor::allocate(DType dtype, Extents shape, DeviceId device) {
  OpenDevice& open = open_device(device);
  memory::Block block = open.managed.allocate_result(runtime::tensor_bytes(dtype, shape), open.tensors, nullptr);
  open.device->synchronize(nullptr);  // The memory's last owner may have left work there, and this one use any stream.
  return runtime::tensor_on(std::move(block), dtype, std::move(shape), device);
}

Tensor Tensor::to(DeviceId device) const {
  check(static_cast<bool>(*this), "a default-constructed tensor cannot be copied to a device");
  if (device == device_) return *this;
  Tensor result = allocate(dtype_, shape_, device);
  copy(*this, result);
  return result;
}

void copy(const Tensor& from, const Tensor& to) {
  check(from && to && from.dtype() == to.dtype() && from.shape() == to.shape(), "cannot copy {} {} into {} {}",
        name_of(from.dtype()), runtime::to_string(from.shape()), name_of(to.dtype()), runtime::to_string(to.shape()));
  runtime::Device& device = *open_device(to.device().is_cpu() ? from.device() : to.device()).device;
  if (from.bytes() > 0) device.copy(to.as<std::byte>(), from.as<std::byte>(), from.bytes(), nullptr);
  device.synchronize(nullptr);
}

std::vector<DeviceId> list_devices() {
  std::vector<DeviceId> devices;
  for (int ordinal = 0; ordinal < cuda::device_count(); ++ordinal) {
    if (is_usable_gpu(ordinal)) devices.push_back({DeviceId::Kind::Cuda, ordinal});
  }
  devices.emplace_back();
  return devices;
}

MemoryReport memory_report(std::string_view device) { return named(device).ledger().report(); }

void reset_peak(std::string_view device) { named(device).ledger().reset_peak(); }

void set_budget(std::optional<std::int64_t> bytes, std::string_view device) {
  named(device).ledger().set_budget(bytes);
}

void trim(std::string_view device) {
  named(device).trim();
  trim_heap();
}

std::string describe_device(std::string_view device) { return named(device).device().description(); }

std::string target_of(std::string_view device) {
  const DeviceId id = DeviceId::parse(device);
  return id.is_cpu() ? "cpu" : cuda::properties_of(id.ordinal).target;
}

void shrink_gpu_context(std::string_view device) { named(device).device().shrink_context(); }

}  // namespace snugrt
