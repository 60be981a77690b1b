#pragma once

#include "compiler/target.h"
#include "ir/graph.h"

// Rewrites of the graph before fusion, in the order in which they run.
namespace snugrt::compiler {

/// Offers each MatMul, Conv and Attention to Target::legalize.
ir::Graph legalize(const ir::Graph& graph, const Target& target, Precision precision);

}  // namespace snugrt::compiler
