#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "snugrt/dtype.h"

namespace snugrt {

/// A dense, row-major operand of a host function, valid during the call.
struct HostTensor {
  DType dtype = DType::F32;
  std::vector<std::int64_t> shape;
  std::byte* data = nullptr;

  template <typename T>
  T* as() const {
    return reinterpret_cast<T*>(data);
  }
};

/// Fills `outputs`, whose shapes the graph fixed, from `inputs`. It may run on several threads at once, and reports a
/// failure by throwing.
using HostFunction = std::function<void(std::string_view attributes, std::span<const HostTensor> inputs,
                                        std::span<const HostTensor> outputs)>;

/// Makes `function` what graphs call under `name`, for engines loaded from now on.
SNUGRT_API void register_host_function(const std::string& name, HostFunction function);

/// Like a HostFunction, but the operands lie in GPU memory, and it queues its work on `stream`, a cudaStream_t.
using GpuFunction = std::function<void(std::string_view attributes, std::span<const HostTensor> inputs,
                                       std::span<const HostTensor> outputs, void* stream)>;

/// Gives the host function `name` a form for GPU engines, which then neither copy its operands nor wait for it.
SNUGRT_API void register_gpu_function(const std::string& name, GpuFunction function);

}  // namespace snugrt
