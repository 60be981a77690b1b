#pragma once

#include <memory>
#include <span>

#include "cuda/run/driver.h"
#include "runtime/device.h"

namespace snugrt::cuda {

/// See runtime::Device::load. `dependent_launch` lets each kernel start while the one before it still runs.
std::unique_ptr<runtime::Executable> load_executable(CUcontext context, bool dependent_launch,
                                                     const engine::Program& program,
                                                     std::span<const engine::Launch* const> launches);

}  // namespace snugrt::cuda
