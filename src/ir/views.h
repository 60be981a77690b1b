#pragma once

#include "ir/primitives.h"

namespace snugrt::ir {

/// The one Load of a Map that only moves elements; else null.
inline const Instruction* view_load(const Primitive& primitive) {
  const Map* map = std::get_if<Map>(&primitive);
  const bool is_view = map != nullptr && map->body.size() == 1 && map->body[0].code == Code::Load;
  return is_view && map->body[0].guards.empty() ? &map->body[0] : nullptr;
}

/// The number of leaves in the index. Views of views can grow it exponentially, so whoever composes them checks it.
int complexity(std::span<const Expr> index);
inline constexpr int kMaxIndexComplexity = 64;

}  // namespace snugrt::ir
