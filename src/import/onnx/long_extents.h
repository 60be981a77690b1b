#pragma once

#include <functional>

#include "import/onnx/item.h"

// An extent that mentions the one before it several times, as padding to a stride does, grows exponentially with the
// depth of a model. So a long one gives way to a symbol, which each run sets.
namespace snugrt::onnx {

/// x, with `name(extent)` for each extent that is too long.
Value with_short_extents(Value x, const std::function<Expr(const Expr&)>& name);

/// A new symbol that holds the extent's value.
Expr bind_extent(GraphBuilder& graph, const Expr& extent);

}  // namespace snugrt::onnx
