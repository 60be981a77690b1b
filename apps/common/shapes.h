#pragma once

#include <charconv>
#include <optional>
#include <string_view>

#include "snugrt/tensor.h"

namespace snugrt::apps {

/// "1x3x224x224", or "scalar". None for anything else.
inline std::optional<Extents> parse_shape(std::string_view text) {
  Extents shape;
  if (text == "scalar") return shape;
  const char* const end = text.data() + text.size();
  for (const char* next = text.data();; ++next) {
    std::int64_t extent = -1;
    next = std::from_chars(next, end, extent).ptr;
    if (extent < 0 || (next != end && *next != 'x')) return std::nullopt;
    shape.push_back(extent);
    if (next == end) return shape;
  }
}

}  // namespace snugrt::apps
