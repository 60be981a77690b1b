#pragma once

namespace snugrt::ops {

inline constexpr char kSuppressionFunction[] = "snugrt.non_max_suppression";
/// Its attributes. With none, it keeps the best of each class.
inline constexpr char kBestOfImage[] = "image";
inline constexpr char kBestOfAnyClass[] = "any class";
inline constexpr char kEntropyFunction[] = "snugrt.entropy";

/// Registers the host functions that ops call. Engines loaded from a file need them too.
void register_host_functions();

}  // namespace snugrt::ops
