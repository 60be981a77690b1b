#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "compiler/graph_index.h"
#include "ir/graph_builder.h"

namespace snugrt::compiler {

/// Rebuilds a graph a node at a time, letting a rule replace nodes. What is left unused is dropped.
class Rewriter {
 public:
  /// Answers with what takes the place of the node's one output, or with nothing to keep the node.
  using Rule = std::function<std::optional<ir::Value>(const ir::Node&, Rewriter&)>;

  static ir::Graph run(const ir::Graph& graph, const Rule& rule);

  /// The new value that stands for an old one. A constant may be asked for ahead of its place.
  ir::Value operator[](ValueId old);
  std::vector<ir::Value> inputs(const ir::Node& node);
  /// Of the old graph.
  const GraphIndex& index() const { return index_; }
  ir::GraphBuilder& builder() { return builder_; }

 private:
  Rewriter(const ir::Graph& graph, const Rule& rule);
  std::vector<ir::Value> rewrite(const ir::Block& block, const std::vector<ir::Value>& parameters);
  void rewrite(const ir::Node& node);
  std::vector<ir::TensorType> types(const std::vector<ValueId>& values) const;

  const ir::Graph& graph_;
  GraphIndex index_;
  const Rule& rule_;
  ir::GraphBuilder builder_;
  std::vector<ir::Value> values_;
};

/// Adds a copy of a node with one output and no blocks.
ir::Value copy_node(ir::GraphBuilder& builder, const ir::Node& node, std::span<const ir::Value> inputs,
                    const ir::TensorType& type);

}  // namespace snugrt::compiler
