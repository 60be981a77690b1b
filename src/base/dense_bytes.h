#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>

#include "snugrt/dtype.h"

namespace snugrt {

/// The size of a tensor that a file describes. None if an extent is negative, or those that are not zero overflow.
inline std::optional<std::int64_t> dense_bytes(DType dtype, std::span<const std::int64_t> shape) {
  auto bytes = static_cast<std::int64_t>(size_of(dtype));
  for (const std::int64_t extent : shape) {
    if (extent < 0 || __builtin_mul_overflow(bytes, std::max<std::int64_t>(extent, 1), &bytes)) return std::nullopt;
  }
  return std::ranges::count(shape, 0) > 0 ? 0 : bytes;
}

}  // namespace snugrt
