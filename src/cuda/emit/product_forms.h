#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "ir/graph_builder.h"
#include "ir/primitives.h"

// Rewrites convolutions into the forms that suit tensor cores.
namespace snugrt::cuda {

/// Windows along the last axis that hold no more than this many bytes a pixel are read as single wide pixels, if they
/// need no padding. That turns the seven taps of a three-channel stem into one. Their weights may have gaps.
inline constexpr int kNarrowPixelBytes = 16;

/// How many neighbouring groups to treat as one, so that each is wide enough for TMA and fills a tile's columns.
std::int64_t groups_to_join(std::int64_t groups, std::int64_t group_bytes);
/// The weights of `count` groups at a time along the diagonal of one wider group, with gaps between them.
ir::Value block_diagonal(ir::Value weight, std::int64_t groups, std::int64_t count);

/// Target::legalize for a Conv that is not depthwise.
std::optional<ir::Value> legalize_conv(const ir::Conv& conv, std::span<const ir::Value> inputs,
                                       const ir::TensorType& type);

}  // namespace snugrt::cuda
