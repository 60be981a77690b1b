#pragma once

namespace snugrt::ops {

inline constexpr char kSuppressionFunction[] = "snugrt.non_max_suppression";
inline constexpr char kEntropyFunction[] = "snugrt.entropy";

/// Registers the host functions that ops call. Engines loaded from a file need them too.
void register_host_functions();

}  // namespace snugrt::ops
