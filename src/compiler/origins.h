#pragma once

#include "ir/graph_builder.h"

// What a value is made from, in a graph that is still being built. GraphIndex answers for a finished one.
namespace snugrt::compiler {

/// Whether a few Maps and Concats make it from weights and literals.
bool is_constant(ir::Value value);
/// A product of constants is folded, and a recipe has no constants of its own to repack.
bool depends_on_input(ir::Value value);

}  // namespace snugrt::compiler
