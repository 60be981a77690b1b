#pragma once

#include <string>

#include "runtime/device.h"
#include "snugrt/host_function.h"

namespace snugrt::runtime {

/// Like a HostFunction, but it gets the device's own addresses, and queues its work on `stream`.
using DeviceFunction = GpuFunction;

void register_device_function(const std::string& name, DeviceFunction function);

/// What a HostCall step runs.
struct Callee {
  DeviceFunction function;
  DeviceFunction for_gpu;  ///< If set, it takes the place of `function` on a GPU.
  bool on_device = false;  ///< Otherwise its operands are copied to the host and back.
};

/// Throws Error if nothing is registered under `name`.
Callee find_callee(const std::string& name);

}  // namespace snugrt::runtime
