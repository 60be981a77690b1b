#include "api/team.h"

#include <mutex>

#include "api/devices.h"
#include "base/error.h"
#include "cuda/run/device.h"
#include "runtime/host_functions.h"
#include "runtime/managed_device.h"

snugrt::DeviceId snugrt::Generator::device_of_this_rank(std::string_view name) {
  DeviceId device = DeviceId::parse(name);
  if (device.is_cpu() || name.starts_with("cuda:")) return device;
  device.ordinal = generate::Ranks::local_rank() % std::max(cuda::device_count(), 1);
  return device;
}

namespace snugrt::api {
namespace {

std::int64_t floats_in(const HostTensor& tensor) { return runtime::tensor_bytes(DType::U8, tensor.shape); }

}  // namespace

Team::Team(const GeneratorOptions& options) : ranks_(options.tensor_parallel) {
  together([&] {
    device_ = Generator::device_of_this_rank(options.device);
    managed_device(device_);
  });
  // NCCL refuses ranks that share a GPU.
  if (ranks_.count() == 1 || !ranks_.all(!device_.is_cpu()) ||
      !ranks_.distinct_on_each_machine(cuda::bus_address(device_.ordinal))) {
    return;
  }
  together(cuda::Nccl::load);
  nccl_.emplace(device_.ordinal, ranks_.rank(), ranks_.count(), [&](std::span<std::byte> id) { ranks_.share(id); });
}

void Team::together(const std::function<void()>& work) const {
  try {
    work();
  } catch (...) {
    ranks_.all(false);
    throw;
  }
  check(ranks_.all(true), "another rank could not load the model");
}

void Team::with_sum_function(const std::function<void(const std::string& name)>& load) const {
  const std::string name = "snugrt.sum_over_ranks";
  if (ranks_.count() == 1) return load(name);
  // An engine keeps the function that had the name when it was loaded.
  static std::mutex naming;
  const std::lock_guard lock(naming);
  if (nccl_) {
    runtime::register_device_function(name, [this](auto /*attributes*/, auto in, auto out, runtime::Stream stream) {
      nccl_->sum(in[0].template as<float>(), out[0].template as<float>(), floats_in(in[0]), stream);
    });
  } else {
    register_host_function(name, [this](auto /*attributes*/, auto in, auto out) {
      ranks_.sum(in[0].template as<float>(), out[0].template as<float>(), floats_in(in[0]));
    });
  }
  load(name);
}

}  // namespace snugrt::api
