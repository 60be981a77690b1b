#include "compiler/folding_allowance.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace snugrt::compiler {
namespace {

// Every recipe may have this much, so that transposing, casting or merging weights never depends on the rest.
constexpr std::int64_t kOwnNodes = 64;
constexpr double kOwnOperationsPerElement = 1024;
// Larger recipes share these.
constexpr std::int64_t kSharedNodes = 1 << 14;
constexpr double kSharedOperations = 1LL << 32;

double count(std::span<const sym::Expr> extents) {
  double total = 1;
  for (const sym::Expr& extent : extents) total *= static_cast<double>(extent.offset());
  return total;
}

double operations(const GraphIndex& index, const ir::Node& node) {
  const auto shape = [&](int input) { return std::span(index.type(node.inputs[input]).shape); };
  const double results = count(index.type(node.outputs[0]).shape);
  if (index.view(node.outputs[0]) != nullptr) return 0;
  if (const auto* map = node.as<ir::Map>()) return results * map->body.size();
  if (const auto* reduce = node.as<ir::Reduce>()) return results * count(reduce->extents) * reduce->body.size();
  if (node.as<ir::MatMul>() != nullptr) return results * count(shape(0).last(1));
  if (node.as<ir::Conv>() != nullptr) return results * count(shape(1).subspan(1));
  if (node.as<ir::Attention>() != nullptr) return (results + count(shape(0))) * count(shape(1).subspan(2, 1));
  if (node.as<ir::Sort>() != nullptr) return results * std::log2(results + 2);
  return node.as<ir::Scatter>() != nullptr ? results + count(shape(2)) : results;
}

}  // namespace

FoldingAllowance::FoldingAllowance(const GraphIndex& index)
    : index_(index),
      counted_for_(index.graph().types.size(), -1),
      nodes_left_(kSharedNodes + std::ssize(counted_for_)),
      operations_left_(kSharedOperations) {}

bool FoldingAllowance::admit(ValueId constant) {
  const std::int64_t max_nodes = std::max(kOwnNodes, nodes_left_);
  const Cost cost = cost_of(constant, max_nodes);
  // Counting takes time too, so it is paid for whatever the answer.
  if (cost.nodes > kOwnNodes) nodes_left_ -= cost.nodes;
  const double shared = std::max(cost.operations - kOwnOperationsPerElement * cost.source_elements, 0.0);
  if (cost.nodes > max_nodes || shared > operations_left_) return false;
  operations_left_ -= shared;
  return true;
}

FoldingAllowance::Cost FoldingAllowance::cost_of(ValueId constant, std::int64_t max_nodes) {
  Cost cost;
  for (std::vector<ValueId> pending{constant}; !pending.empty() && ++cost.nodes <= max_nodes;) {
    const ir::Node& node = *index_.producer(pending.back());
    pending.pop_back();
    if (node.as<ir::Weight>() != nullptr || node.as<ir::Literal>() != nullptr) {
      cost.source_elements += count(index_.type(node.outputs[0]).shape);
    } else {
      cost.operations += operations(index_, node);
    }
    for (const ValueId input : node.inputs) {
      if (std::exchange(counted_for_[input], constant) != constant) pending.push_back(input);
    }
  }
  return cost;
}

}  // namespace snugrt::compiler
