#pragma once

#include <string>

#include "snugrt/host_function.h"

namespace snugrt::runtime {

/// Throws Error if nothing is registered under `name`.
HostFunction find_host_function(const std::string& name);

}  // namespace snugrt::runtime
