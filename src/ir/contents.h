#pragma once

#include <optional>
#include <span>
#include <vector>

#include "ir/body_builder.h"
#include "ir/graph_builder.h"

// Works out the elements of small tensors at compile time, as numbers or in symbols.
namespace snugrt::ir {

using Contents = std::vector<Known>;

Contents read_contents(DType dtype, const Bytes& bytes);
Scalar to_scalar(BodyBuilder& builder, const Known& element, DType dtype);

/// The result of a Map, Reduce or Concat node whose inputs hold `inputs`, if that takes at most `limit` evaluations.
std::optional<Contents> evaluate_node(const Graph& graph, const Node& node, const TensorType& type,
                                      std::span<const Contents* const> inputs, std::int64_t limit);

}  // namespace snugrt::ir
