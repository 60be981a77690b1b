#pragma once

#include <string_view>
#include <vector>

#include "import/onnx/model.h"

namespace snugrt::onnx {

/// The names that a node reads: its inputs, and what its subgraphs take from around them.
std::vector<std::string_view> names_read(const Node& node);

/// The nodes that the outputs need, each after those it reads from and otherwise in the file's order. ONNX demands
/// sorted graphs, but tools that edit models often break the rule. Throws Error on a cycle.
std::vector<const Node*> nodes_in_order(const Graph& graph);

}  // namespace snugrt::onnx
