#pragma once

#include <memory>

#include "runtime/device.h"

namespace snugrt::cpu {

/// Runs the programs of cpu::make_target() on this machine's processors.
std::unique_ptr<runtime::Device> make_device();

}  // namespace snugrt::cpu
