#include "snugrt/tensor.h"

#include "base/error.h"
#include "runtime/managed_device.h"

namespace snugrt {

std::string DeviceId::name() const { return is_cpu() ? "cpu" : fmt::format("cuda:{}", ordinal); }

Tensor::Tensor(void* data, DType dtype, Extents shape, DeviceId device, std::shared_ptr<const void> owner)
    : data_(data),
      dtype_(dtype),
      shape_(std::move(shape)),
      device_(device),
      bytes_(runtime::tensor_bytes(dtype, shape_)),
      owner_(std::move(owner)) {
  check(data != nullptr || bytes_ == 0, "a tensor that has elements needs an address");
}

const Tensor& NamedTensors::get(std::string_view name) const {
  for (const auto& entry : *this) {
    if (entry.first == name) return entry.second;
  }
  fail("there is no tensor named '{}'", name);
}

}  // namespace snugrt
