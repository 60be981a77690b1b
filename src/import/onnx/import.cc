#include "import/onnx/import.h"

#include "base/error.h"
#include "import/onnx/control_flow.h"
#include "import/onnx/importer.h"
#include "import/onnx/limits.h"

namespace snugrt::onnx {
namespace {

void check_opset(const Model& model) {
  const auto standard = model.opsets.find("");
  if (standard == model.opsets.end()) return;
  check(standard->second <= kNewestOpset, "the model uses opset {}; the newest supported is {}", standard->second,
        kNewestOpset);
}

/// Extents of one name share a symbol.
class InputTypes {
 public:
  explicit InputTypes(GraphBuilder& graph) : graph_(graph) {}

  ir::TensorType operator()(const ValueInfo& input) {
    check(input.kind == ValueInfo::Kind::Tensor && !input.optional,
          "only tensors can be inputs, not sequences, optionals or maps");
    ir::TensorType type{dtype_of(input.data_type)};
    check(input.shape.has_value(), "its rank is not declared; give it a shape, in which any extent may be a name");
    check(input.shape->size() <= ir::kMaxRank, "it has {} axes; the limit is {}", input.shape->size(), ir::kMaxRank);
    for (const Dimension& dimension : *input.shape) {
      type.shape.push_back(extent(dimension, fmt::format("{}[{}]", input.name, type.rank())));
    }
    return type;
  }

 private:
  Expr extent(const Dimension& dimension, std::string position) {
    if (dimension.value.value_or(-1) >= 0) {
      check(*dimension.value <= sym::kMaxSize, "the extent {} is above the limit of 2^40", *dimension.value);
      return *dimension.value;
    }
    // Converters write these to mean "unknown", not "the same".
    const std::string& name = dimension.name;
    if (name.empty() || name == "?" || name == "-1" || name == "None") return graph_.new_size(std::move(position));
    if (!symbols_.contains(name)) symbols_.emplace(name, graph_.new_size(name));
    return symbols_.at(name);
  }

  GraphBuilder& graph_;
  std::map<std::string, Expr> symbols_;
};

void add_output(GraphBuilder& graph, const std::string& name, const Item& item, const Expr& padding_axes) {
  check(!std::holds_alternative<std::monostate>(item), "output '{}' is an empty optional", name);
  if (const auto* tensor = std::get_if<Value>(&item)) return graph.output(name, *tensor, -1, padding_axes);

  const Sequence& sequence = as_sequence(item);
  if (const Values* tensors = sequence.tensors()) {
    for (std::size_t i = 0; i < tensors->size(); ++i) graph.output(fmt::format("{}.{}", name, i), (*tensors)[i]);
  } else {
    graph.output(name + ".values", sequence.values());
    graph.output(name + ".shapes", sequence.shapes());
  }
}

/// With `problems`, it lists what fails rather than throwing, and builds nothing of use.
void build(const Model& model, GraphBuilder& graph, std::vector<Problem>* problems,
           const std::vector<int>& padded_ranks = {}) {
  check_opset(model);
  std::unordered_set<std::string_view> initialized;
  for (const Tensor& tensor : model.graph.initializers) initialized.insert(tensor.name);

  InputTypes type_of(graph);
  std::map<std::string_view, std::optional<Item>> inputs;
  for (const ValueInfo& input : model.graph.inputs) {
    if (initialized.contains(input.name)) continue;
    check(!inputs.contains(input.name), "the model has two inputs named '{}'", input.name);
    try {
      inputs[input.name] = graph.input(input.name, type_of(input));
    } catch (const Error& error) {
      const std::string message = fmt::format("input '{}': {}", input.name, error.what());
      if (problems == nullptr) throw Error(message);
      problems->push_back({.message = message});
      inputs[input.name] = std::nullopt;
    }
  }

  check(!model.graph.outputs.empty(), "the model has no outputs");
  const std::optional<Items> results = Importer(model, graph, problems).run_main(inputs, padded_ranks);
  if (!results) return;
  std::unordered_set<std::string_view> named;
  const std::size_t count = model.graph.outputs.size();
  for (std::size_t output = 0; output < count; ++output) {
    const std::string& name = model.graph.outputs[output].name;
    const Expr padding_axes = padded_ranks.empty() ? 0 : as_tensor((*results)[count + output]).dim(0);
    if (named.insert(name).second) add_output(graph, name, (*results)[output], padding_axes);
  }
}

}  // namespace

ir::Graph import_model(const Model& model) {
  // Each failed attempt raises a rank, and ranks are bounded.
  for (std::vector<int> padded_ranks;;) {
    try {
      GraphBuilder graph;
      build(model, graph, nullptr, padded_ranks);
      return std::move(graph).finish();
    } catch (const RanksDiffer& differ) {
      padded_ranks = differ.larger_ranks;
      padded_ranks.resize(model.graph.outputs.size());
    }
  }
}

std::vector<Problem> find_problems(const Model& model) {
  std::string first_error;
  try {
    import_model(model);
    return {};
  } catch (const Error& error) {
    first_error = error.what();
  }

  std::vector<Problem> problems;
  try {
    GraphBuilder graph;
    build(model, graph, &problems);
  } catch (const Error& error) {
    problems.push_back({.message = error.what()});
  }
  if (problems.empty()) problems.push_back({.message = first_error});
  return problems;
}

}  // namespace snugrt::onnx
