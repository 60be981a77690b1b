#pragma once

#include <map>
#include <span>
#include <string_view>
#include <tuple>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "import/onnx/call.h"
#include "import/onnx/constants.h"
#include "import/onnx/import.h"

namespace snugrt::onnx {

/// Walks a model's graphs and functions, and hands each node to its operator.
class Importer final : public Context {
 public:
  /// With `problems`, a node of the main graph that fails is listed there and the walk goes on.
  Importer(const Model& model, GraphBuilder& graph, std::vector<Problem>* problems);

  /// The main graph's outputs, or none if a problem was listed. An absent input is one whose problem is listed already.
  ///
  /// Throws RanksDiffer if an output's rank depends on a branch. Given `padded_ranks`, it pads each output to that rank
  /// with leading axes, and appends for each a tensor whose first extent is their number.
  std::optional<Items> run_main(const std::map<std::string_view, std::optional<Item>>& inputs,
                                std::vector<int> padded_ranks);

  GraphBuilder& graph() override { return graph_; }
  const Model& model() const override { return model_; }
  Value constant(const Tensor& tensor) override { return constants_.get(tensor); }
  Expr condition(Value flag) override { return condition_in(*scope_, flag); }
  Items run(const Graph& subgraph, const Items& arguments) override;

 private:
  using Attributes = std::vector<Call::Named>;
  using Nodes = std::span<const Node* const>;

  /// The names of one graph or function body.
  struct Scope {
    const Scope* parent = nullptr;
    const Opsets* opsets = nullptr;
    const Attributes* call_attributes = nullptr;
    int depth = 0;
    std::unordered_map<std::string_view, Item> items;
    std::unordered_map<std::string_view, const Tensor*> initializers;
    std::unordered_map<ir::ValueId, Expr> conditions;
    std::unordered_map<std::uint64_t, Expr> named_extents;  ///< By hash.
    std::optional<std::pair<Expr, bool>> assumption;        ///< In a fork: a condition, and its value here.
  };

  std::int64_t opset() const;
  Scope inner_scope() const;
  Items run_in(Scope scope, const Graph& graph, const Items& arguments);
  Items run_nodes(Scope& scope, Nodes nodes, const std::vector<ValueInfo>& outputs);
  /// Builds the remaining nodes once for each value of `flag`.
  Items fork(Scope& scope, Nodes nodes, const std::vector<ValueInfo>& outputs, Value flag);
  Expr condition_in(Scope& scope, Value flag);
  Expr name_extent(Scope& scope, const Expr& extent);
  void run_node(Scope& scope, const Node& node);
  Items build(const Node& node, Items inputs, Attributes attributes);
  Item lookup(const Scope& scope, std::string_view name);
  const Function* find_function(const Node& node) const;

  void list_problems(Scope& scope, Nodes nodes, std::unordered_set<std::string_view> unknown);
  void list_unknown_operators(const Node& node);

  const Model& model_;
  GraphBuilder& graph_;
  std::vector<Problem>* problems_;
  Constants constants_;
  std::map<std::tuple<std::string_view, std::string_view, std::string_view>, const Function*> functions_;
  std::unordered_set<const Function*> functions_listed_;
  Scope* scope_ = nullptr;  ///< Of the node being built.
  std::int64_t nodes_built_ = 0;
  std::vector<int> padded_ranks_;
  int forks_ = 0;
};

}  // namespace snugrt::onnx
