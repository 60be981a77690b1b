#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "ir/graph.h"

namespace snugrt::ir {

class GraphBuilder;

/// A tensor in a graph being built. Cheap to copy. A default one is "absent", for optional operands.
class Value {
 public:
  Value() = default;
  Value(GraphBuilder& graph, ValueId id) : graph_(&graph), id_(id) {}

  explicit operator bool() const { return graph_ != nullptr; }
  /// Throws Error if the value is absent, as does everything below.
  GraphBuilder& graph() const;
  ValueId id() const { return id_; }

  const TensorType& type() const;
  DType dtype() const { return type().dtype; }
  const Shape& shape() const { return type().shape; }
  int rank() const { return type().rank(); }
  /// A negative axis counts from the end. Both throw Error for one out of range.
  int axis(std::int64_t axis) const;
  const Expr& dim(std::int64_t axis) const { return shape()[this->axis(axis)]; }
  Expr size() const;

  friend bool operator==(const Value&, const Value&) = default;

 private:
  GraphBuilder* graph_ = nullptr;
  ValueId id_ = -1;
};

/// One element of a tensor whose contents are known without running the model.
struct Known {
  std::optional<Number> number;  ///< Of the tensor's register type.
  Expr numerator;                ///< Otherwise it is numerator / denominator, in symbols; for integers, over 1.
  std::int64_t denominator = 1;
};

/// Builds a Graph a node at a time. It shares repeated nodes, and works out small tensors that follow from shapes and
/// literals, so that arithmetic on shapes stays symbolic and never runs.
class GraphBuilder {
 public:
  GraphBuilder();
  /// Keeps the symbols, sources and weights of `graph`, for a pass that rebuilds it.
  explicit GraphBuilder(const Graph& graph);
  GraphBuilder(const GraphBuilder&) = delete;
  GraphBuilder& operator=(const GraphBuilder&) = delete;

  /// The name need not be unique.
  Expr new_size(std::string name);
  Expr new_integer(std::string name);
  /// Nodes added from now on come from this node of the source model.
  void set_source(std::string name);
  void set_source(int position) { source_ = position; }

  Value input(std::string name, TensorType type);
  void output(std::string name, Value value, int updates_input = -1, const Expr& padding_axes = 0);
  /// Single elements, short integer tensors and masks of one value are baked in; all else stays a weight that a refit
  /// can replace.
  Value weight(SourceWeight weight);
  Value literal(DType dtype, std::span<const std::int64_t> shape, Bytes bytes);
  /// A tensor of constant shape with the given elements, row-major.
  Value known(DType dtype, const Shape& shape, std::vector<Known> elements);

  Value add(Primitive primitive, std::span<const Value> inputs, TensorType type);
  std::vector<Value> add(Primitive primitive, std::span<const Value> inputs, std::vector<TensorType> types,
                         std::vector<Block> blocks);
  /// Throws at once if the condition is known to be zero; otherwise each run checks it.
  void require(const Expr& condition, std::string message);

  /// The block that `fill` builds from its parameters; it returns the results.
  Block block(std::vector<TensorType> parameters, const std::function<std::vector<Value>(std::vector<Value>)>& fill);

  /// The elements, if they follow from shapes and literals; else null.
  const std::vector<Known>* contents(Value value) const;
  /// The same, but it also reads weights of up to kMaxBakedElements, and marks those it needed as baked.
  const std::vector<Known>* bake(Value value);
  /// The node that made `value`; null for a parameter.
  const Node* producer(Value value) const;

  const Graph& graph() const { return graph_; }
  /// The graph, less the nodes that nothing needs.
  Graph finish() &&;

  static constexpr std::int64_t kMaxTrackedElements = 64;
  static constexpr std::int64_t kMaxBakedElements = 1 << 14;

 private:
  /// A block under construction.
  struct Scope {
    std::deque<Node> nodes;
    std::unordered_multimap<std::uint64_t, const Node*> by_hash;
    std::unordered_set<std::uint64_t> required;
  };

  Value new_value(TensorType type);
  Value append_constant(Primitive primitive, TensorType type);
  Value intern(Node node, TensorType type);
  std::vector<Value> append(Node node, std::vector<TensorType> types);
  Block close_scope();

  Graph graph_;
  std::deque<Scope> scopes_;
  std::vector<const Node*> producers_;
  std::unordered_map<ValueId, std::vector<Known>> contents_;
  std::unordered_map<ValueId, std::vector<Known>> baked_;
  int source_ = 0;
};

}  // namespace snugrt::ir
