#pragma once

#include <memory>

#include "compiler/target.h"
#include "runtime/managed_device.h"
#include "snugrt/options.h"

namespace snugrt::api {

/// Opened on first use, and never closed. Throws Error, with the cause, for one that cannot be used.
runtime::ManagedDevice& managed_device(DeviceId id);

/// For the options' target or, if they name none, their device. Throws Error for an unknown name.
std::unique_ptr<compiler::Target> make_target(const CompileOptions& options);

/// Throws Error in a child that fork made after a device was opened.
void refuse_after_fork();

}  // namespace snugrt::api
