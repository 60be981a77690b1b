#pragma once

#include <variant>
#include <vector>

#include "ops/control.h"
#include "ops/sequence.h"

namespace snugrt::onnx {

using ir::GraphBuilder;
using ir::Op;
using ir::Scalar;
using ir::Value;
using ops::Axes;
using ops::Sequence;
using ops::Values;
using sym::Expr;
using sym::Shape;

/// What a name in a graph stands for: nothing, a tensor or a sequence. Optionals are resolved at import, so one is
/// either nothing or its content.
using Item = std::variant<std::monostate, Value, Sequence>;
using Items = std::vector<Item>;

/// Both throw Error if the item is of another kind.
Value as_tensor(const Item& item);
const Sequence& as_sequence(const Item& item);

}  // namespace snugrt::onnx
