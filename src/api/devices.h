#pragma once

#include "runtime/managed_device.h"

namespace snugrt::api {

/// Opened on first use, and never closed. Throws Error, with the cause, for one that cannot be used.
runtime::ManagedDevice& managed_device(DeviceId id);

/// Throws Error in a child that fork made after a device was opened.
void refuse_after_fork();

}  // namespace snugrt::api
