#pragma once

#include <optional>
#include <string>

#include "ir/graph.h"

namespace snugrt::compiler {

/// Tries to prove that, where all inputs have the same first extent, row i of each output is what a run on row i of the
/// inputs alone gives, rounding aside. Returns what stood in the way, or nothing if it is proved.
std::optional<std::string> find_row_obstacle(const ir::Graph& graph);

}  // namespace snugrt::compiler
