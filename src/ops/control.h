#pragma once

#include <functional>
#include <vector>

#include "ops/map.h"

namespace snugrt::ops {

using Values = std::vector<Value>;

/// Builds only the branch taken if the condition is constant. Otherwise the branches' results must agree in number,
/// type and rank; their extents may differ.
Values if_else(GraphBuilder& graph, const Expr& condition, const std::function<Values()>& if_true,
               const std::function<Values()>& if_false);

/// Repeats `body` at most `limit` times, while carried[0], a Bool scalar, is true. The body returns the next carried
/// values, then any values to stack along a new first axis; loop returns the last carried values, then the stacks.
/// Carried values keep their type and rank. `body` is called again whenever it turns out to change an extent.
Values loop(const Expr& limit, const Values& carried,
            const std::function<Values(const Expr& iteration, const Values& carried)>& body);

}  // namespace snugrt::ops
