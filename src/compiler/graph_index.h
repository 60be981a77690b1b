#pragma once

#include <functional>
#include <vector>

#include "ir/graph.h"

namespace snugrt::compiler {

using ir::ValueId;

/// Visits nodes in running order, a node's blocks before the node.
void for_each_node(const ir::Block& block, const std::function<void(const ir::Node&, const ir::Block&)>& visit);

/// The scalar body of a Map, Reduce or Attention; else null.
const ir::Body* body_of(const ir::Node& node);
ir::Body* body_of(ir::Node& node);

/// Who makes and who uses each value of a graph, which must outlive it.
class GraphIndex {
 public:
  explicit GraphIndex(const ir::Graph& graph);

  const ir::Graph& graph() const { return graph_; }
  const ir::TensorType& type(ValueId value) const { return graph_.types[value]; }
  /// Null for a parameter.
  const ir::Node* producer(ValueId value) const { return values_[value].producer; }
  template <typename T>
  const T* made_by(ValueId value) const {
    return producer(value) != nullptr ? producer(value)->as<T>() : nullptr;
  }
  const ir::Block* block(ValueId value) const { return values_[value].block; }
  /// Each node once; a null stands for being a block's result.
  const std::vector<const ir::Node*>& users(ValueId value) const { return values_[value].users; }
  /// It depends on weights and literals alone, not even on shapes.
  bool is_constant(ValueId value) const { return values_[value].constant; }
  /// It is of a one-byte number type, or made from such by Maps alone. Passes leave products of such weights as they
  /// are, for the Target to recognise.
  bool is_quantised(ValueId value) const { return values_[value].quantised; }
  /// The one Load that defines a view; else null.
  const ir::Instruction* view(ValueId value) const;

 private:
  struct Entry {
    const ir::Node* producer = nullptr;
    const ir::Block* block = nullptr;
    std::vector<const ir::Node*> users;
    bool constant = false;
    bool quantised = false;
  };

  void add_block(const ir::Block& block);
  bool makes_constant(const ir::Node& node) const;
  bool has_quantised_type(ValueId value) const;

  const ir::Graph& graph_;
  std::vector<Entry> values_;
};

}  // namespace snugrt::compiler
