#include "import/onnx/importer.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "import/onnx/control_flow.h"
#include "import/onnx/limits.h"
#include "import/onnx/long_extents.h"
#include "import/onnx/operators.h"
#include "import/onnx/order.h"
#include "ops/rearrange.h"
#include "ops/values.h"
#include "ops/views.h"
#include "snugrt/progress.h"

namespace snugrt::onnx {
namespace {

/// Keeps the node apart from the cause, for the list of problems.
class NodeError : public Error {
 public:
  explicit NodeError(Problem problem)
      : Error(fmt::format("node '{}' ({}): {}", problem.node, problem.op, problem.message)),
        problem(std::move(problem)) {}
  Problem problem;
};

std::string label(const Node& node) {
  return node.name.empty() && !node.outputs.empty() ? node.outputs.front() : node.name;
}

Problem problem_at(const Node& node, std::string message) {
  return {label(node), node.domain.empty() ? node.op : node.domain + "." + node.op, std::move(message)};
}

/// Other operators of that age differ only in attributes, which are refused by name.
bool changed_in_opset_7(std::string_view op) {
  return op == "BatchNormalization" || op == "Dropout" || op == "PRelu" || op == "Tile" || op == "GRU" ||
         op == "LSTM" || op == "RNN";
}

constexpr char kUnknownOperator[] = "the operator is not supported";

}  // namespace

Importer::Importer(const Model& model, GraphBuilder& graph, std::vector<Problem>* problems)
    : model_(model), graph_(graph), problems_(problems), constants_(graph, model) {
  for (const Function& function : model.functions) {
    functions_[{function.domain, function.name, function.overload}] = &function;
  }
}

std::int64_t Importer::opset() const {
  for (const Opsets* opsets : {scope_->opsets, &model_.opsets}) {
    if (const auto standard = opsets->find(""); standard != opsets->end()) return standard->second;
  }
  return kNewestOpset;
}

std::optional<Items> Importer::run_main(const std::map<std::string_view, std::optional<Item>>& inputs,
                                        std::vector<int> padded_ranks) {
  Scope scope{.opsets = &model_.opsets};
  std::unordered_set<std::string_view> unknown;
  for (const Tensor& tensor : model_.graph.initializers) scope.initializers[tensor.name] = &tensor;
  for (const auto& [name, item] : inputs) {
    if (item) {
      scope.items[name] = *item;
    } else {
      unknown.insert(name);
    }
  }
  const std::vector<const Node*> nodes = nodes_in_order(model_.graph);
  padded_ranks_ = std::move(padded_ranks);
  if (problems_ == nullptr) return run_nodes(scope, nodes, model_.graph.outputs);
  list_problems(scope, nodes, std::move(unknown));
  return std::nullopt;
}

Importer::Scope Importer::inner_scope() const {
  check(scope_->depth < kMaxNesting, "subgraphs and functions are nested more than {} deep", kMaxNesting);
  return {scope_, scope_->opsets, scope_->call_attributes, scope_->depth + 1};
}

Items Importer::run(const Graph& subgraph, const Items& arguments) {
  check(arguments.size() <= subgraph.inputs.size(), "the subgraph takes {} inputs, but gets {}", subgraph.inputs.size(),
        arguments.size());
  return run_in(inner_scope(), subgraph, arguments);
}

Items Importer::run_in(Scope scope, const Graph& graph, const Items& arguments) {
  for (const Tensor& tensor : graph.initializers) scope.initializers[tensor.name] = &tensor;
  for (std::size_t input = 0; input < graph.inputs.size(); ++input) {
    const std::string& name = graph.inputs[input].name;
    if (input < arguments.size()) {
      scope.items[name] = arguments[input];
    } else if (!scope.initializers.contains(name)) {
      scope.items[name];
    }
  }
  return run_nodes(scope, nodes_in_order(graph), graph.outputs);
}

Items Importer::run_nodes(Scope& scope, Nodes nodes, const std::vector<ValueInfo>& outputs) {
  for (std::size_t next = 0; next < nodes.size(); ++next) {
    ProgressScope::report("importing");
    try {
      run_node(scope, *nodes[next]);
    } catch (const RanksDiffer& differ) {
      return fork(scope, nodes.subspan(next), outputs, differ.flag);
    }
  }
  Items results;
  for (const ValueInfo& output : outputs) results.push_back(lookup(scope, output.name));
  if (scope.depth > 0) return results;

  for (std::size_t i = 0; i < padded_ranks_.size(); ++i) {
    const Value tensor = as_tensor(results[i]);
    const int padding = std::max(padded_ranks_[i] - tensor.rank(), 0);
    results[i] = ops::unsqueeze(tensor, ops::axis_range(0, padding));
    results.emplace_back(ops::full(graph_, DType::Bool, {padding, 0}, 0));
  }
  return results;
}

Items Importer::fork(Scope& scope, Nodes nodes, const std::vector<ValueInfo>& outputs, Value flag) {
  const Node& node = *nodes.front();
  const std::vector<ir::ValueId>& inputs = graph_.graph().main.parameters;
  if (graph_.producer(flag) == nullptr && std::find(inputs.begin(), inputs.end(), flag.id()) == inputs.end()) {
    throw NodeError(problem_at(node, "the rank of a result depends on a condition that is computed within it"));
  }
  check(++forks_ <= kMaxForks, "node '{}': over {} If nodes have branches that differ in rank", label(node), kMaxForks);
  const Expr condition = condition_in(scope, flag);
  bool side = true;
  const auto rest = [&](bool taken) {
    side = taken;
    Scope assuming{&scope, scope.opsets, scope.call_attributes, scope.depth};
    assuming.conditions[flag.id()] = taken ? 1 : 0;
    assuming.assumption = {condition, taken};
    return run_nodes(assuming, nodes, outputs);
  };
  try {
    return branch(flag, condition, rest);
  } catch (const NodeError& error) {
    // What follows is valid for at most the other rank, so a run that takes this side fails.
    graph_.set_source(label(node));
    graph_.require(side ? 1 - condition : condition, error.what());
    return rest(!side);
  }
}

Expr Importer::condition_in(Scope& innermost, Value flag) {
  std::optional<Expr> value;
  for (const Scope* scope = &innermost; scope != nullptr && !value; scope = scope->parent) {
    if (scope->conditions.contains(flag.id())) value = scope->conditions.at(flag.id());
  }
  if (!value) value = innermost.conditions[flag.id()] = ops::to_expr(flag);
  for (const Scope* scope = &innermost; scope != nullptr; scope = scope->parent) {
    if (scope->assumption && scope->assumption->first == *value) return scope->assumption->second ? 1 : 0;
  }
  return *value;
}

Expr Importer::name_extent(Scope& innermost, const Expr& extent) {
  for (const Scope* scope = &innermost; scope != nullptr; scope = scope->parent) {
    if (scope->named_extents.contains(extent.hash())) return scope->named_extents.at(extent.hash());
  }
  return innermost.named_extents[extent.hash()] = bind_extent(graph_, extent);
}

Item Importer::lookup(const Scope& innermost, std::string_view name) {
  if (name.empty()) return {};
  for (const Scope* scope = &innermost; scope != nullptr; scope = scope->parent) {
    if (const auto item = scope->items.find(name); item != scope->items.end()) return item->second;
    if (const auto tensor = scope->initializers.find(name); tensor != scope->initializers.end()) {
      return constants_.get(*tensor->second);
    }
  }
  fail("nothing produces '{}'", name);
}

void Importer::run_node(Scope& scope, const Node& node) {
  struct Restore {
    Scope*& current;
    Scope* outer;
    ~Restore() { current = outer; }
  } const restore{scope_, std::exchange(scope_, &scope)};

  try {
    check(++nodes_built_ <= kMaxExpandedNodes, "the model expands to more than {} nodes", kMaxExpandedNodes);
    graph_.set_source(label(node));
    Items inputs;
    for (const std::string& name : node.inputs) inputs.push_back(lookup(scope, name));

    Attributes attributes;
    for (const Attribute& attribute : node.attributes) {
      if (attribute.reference.empty()) {
        attributes.push_back({attribute.name, &attribute});
        continue;
      }
      check(scope.call_attributes != nullptr, "attribute '{}' is a reference, outside any function", attribute.name);
      const auto given = std::find_if(scope.call_attributes->begin(), scope.call_attributes->end(),
                                      [&](const Call::Named& entry) { return entry.name == attribute.reference; });
      if (given != scope.call_attributes->end()) attributes.push_back({attribute.name, given->value});
    }

    Items results = build(node, std::move(inputs), std::move(attributes));
    for (std::size_t output = 0; output < node.outputs.size(); ++output) {
      if (node.outputs[output].empty()) continue;
      check(output < results.size(), "output {} is not supported", output);
      if (auto* tensor = std::get_if<Value>(&results[output]); tensor != nullptr && *tensor)
        *tensor = with_short_extents(*tensor, [&](const Expr& extent) { return name_extent(scope, extent); });
      scope.items[node.outputs[output]] = std::move(results[output]);
    }
  } catch (const Error& error) {
    throw NodeError(problem_at(node, error.what()));
  }
}

const Function* Importer::find_function(const Node& node) const {
  const auto function = functions_.find({node.domain, node.op, node.overload});
  return function == functions_.end() ? nullptr : function->second;
}

Items Importer::build(const Node& node, Items inputs, Attributes attributes) {
  if (const Function* function = find_function(node)) {
    for (const Attribute& attribute : function->defaults) attributes.push_back({attribute.name, &attribute});
    return run_in({nullptr, &function->opsets, &attributes, inner_scope().depth}, function->body, inputs);
  }
  const Builder builder = find_operator(node);
  check(builder != nullptr, kUnknownOperator);
  check(opset() >= 7 || !changed_in_opset_7(node.op),
        "before opset 7 it had another meaning; convert the model with onnx.version_converter");
  Call call(*this, node, opset(), std::move(inputs), std::move(attributes));
  Results results = builder(call);
  call.refuse_unread_attributes();
  return std::move(results.items);
}

void Importer::list_problems(Scope& scope, Nodes nodes, std::unordered_set<std::string_view> unknown) {
  for (const Node* node : nodes) {
    const std::size_t listed = problems_->size();
    list_unknown_operators(*node);
    const std::vector<std::string_view> names = names_read(*node);
    const bool blocked = std::any_of(names.begin(), names.end(), [&](auto name) { return unknown.contains(name); });
    if (!blocked && problems_->size() == listed) {
      try {
        run_node(scope, *node);
        continue;
      } catch (const NodeError& error) {
        problems_->push_back(error.problem);
      } catch (const RanksDiffer&) {  // Valid, but what follows can be checked only for its operators.
      }
    }
    unknown.insert(node->outputs.begin(), node->outputs.end());
  }
}

void Importer::list_unknown_operators(const Node& first) {
  std::vector<const Node*> pending{&first};
  const auto add_nodes = [&](const Graph& graph) {
    for (const Node& node : graph.nodes) pending.push_back(&node);
  };
  while (!pending.empty()) {
    const Node& node = *pending.back();
    pending.pop_back();
    if (const Function* function = find_function(node)) {
      if (functions_listed_.insert(function).second) add_nodes(function->body);
    } else if (find_operator(node) == nullptr) {
      problems_->push_back(problem_at(node, kUnknownOperator));
    }
    for (const Attribute& attribute : node.attributes) {
      if (attribute.graph) add_nodes(*attribute.graph);
    }
  }
}

}  // namespace snugrt::onnx
