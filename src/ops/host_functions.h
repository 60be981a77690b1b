#pragma once

namespace snugrt::ops {

/// Registers the host functions that ops call. Engines loaded from a file need them too.
void register_host_functions();

}  // namespace snugrt::ops
