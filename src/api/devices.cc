#include "api/devices.h"

#include <charconv>
#include <map>
#include <mutex>

#include "base/error.h"
#include "base/process.h"
#include "cpu/emit/target.h"
#include "cpu/run/device.h"
#include "cuda/emit/target.h"
#include "cuda/run/device.h"
#include "snugrt/cache.h"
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

bool has_usable_gpu() {
  try {
    return cuda::device_count() > 0 && cuda::properties_of(0).capability > 0;
  } catch (const Error&) {
    return false;
  }
}

runtime::ManagedDevice& named(std::string_view name) { return api::managed_device(DeviceId::parse(name)); }

}  // namespace

runtime::ManagedDevice& api::managed_device(DeviceId id) { return open_device(id).managed; }

std::unique_ptr<compiler::Target> api::make_target(const CompileOptions& options) {
  const DeviceId device = options.target.empty() ? DeviceId::parse(options.device) : DeviceId{};
  if (options.target.empty() ? device.is_cpu() : options.target == "cpu") return cpu::make_target();
  if (!options.target.empty()) return cuda::make_target(cuda::gpu_named(options.target));
  const auto allocate = [device, owner = options.name](std::int64_t bytes) {
    runtime::ManagedDevice& gpu = managed_device(device);
    auto block =
        std::make_shared<memory::Block>(gpu.allocate_temporary(bytes, gpu.ledger().open_account(owner, "tuning")));
    return std::shared_ptr<std::byte>(block->data(), [block, &gpu](std::byte* /*address*/) {
      *block = {};
      gpu.ledger().trim();
    });
  };
  const std::string folder = !options.cache ? "" : options.cache_dir.empty() ? default_cache_dir() : options.cache_dir;
  return cuda::make_target(cuda::gpu_at(device.ordinal), {options.tuning_seconds, folder, allocate});
}

void api::refuse_after_fork() {
  check(!is_forked_child(),
        "SnugRT was in use before this process was forked, and its threads and GPU context do not survive a fork; "
        "start the process with spawn or exec, or fork first");
}

DeviceId DeviceId::parse(std::string_view name) {
  if (name == "auto") return {has_usable_gpu() ? Kind::Cuda : Kind::Cpu};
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
  Tensor copy = allocate(dtype_, shape_, device);
  runtime::Device& gpu = *open_device(device.is_cpu() ? device_ : device).device;
  if (bytes_ > 0) gpu.copy(copy.as<std::byte>(), as<std::byte>(), bytes_, nullptr);
  gpu.synchronize(nullptr);
  return copy;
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
