#include "compiler/passes/rewrite.h"

#include "base/error.h"
#include "snugrt/progress.h"
#include "sym/shape.h"

namespace snugrt::compiler {

ir::Value copy_node(ir::GraphBuilder& builder, const ir::Node& node, std::span<const ir::Value> inputs,
                    const ir::TensorType& type) {
  builder.set_source(node.source);
  if (const auto* literal = node.as<ir::Literal>())
    return builder.literal(type.dtype, sym::constants(type.shape).value(), literal->bytes);
  return builder.add(node.primitive, inputs, type);
}

Rewriter::Rewriter(const ir::Graph& graph, const Rule& rule)
    : graph_(graph), index_(graph), rule_(rule), builder_(graph), values_(graph.types.size()) {}

ir::Graph Rewriter::run(const ir::Graph& graph, const Rule& rule) {
  Rewriter rewriter(graph, rule);
  std::vector<ir::Value> inputs;
  for (std::size_t at = 0; at < graph.input_names.size(); ++at) {
    inputs.push_back(rewriter.builder_.input(graph.input_names[at], graph.types[graph.main.parameters[at]]));
  }
  const std::vector<ir::Value> results = rewriter.rewrite(graph.main, inputs);
  for (std::size_t at = 0; at < results.size(); ++at) {
    const auto& [name, updates_input, padding_axes] = graph.outputs[at];
    rewriter.builder_.output(name, results[at], updates_input, padding_axes);
  }
  return std::move(rewriter.builder_).finish();
}

ir::Value Rewriter::operator[](ValueId old) {
  if (!values_[old]) {
    invariant(index_.is_constant(old), "a pass used a value before its definition");
    rewrite(*index_.producer(old));
  }
  return values_[old];
}

std::vector<ir::Value> Rewriter::inputs(const ir::Node& node) {
  std::vector<ir::Value> inputs;
  for (const ValueId input : node.inputs) inputs.push_back((*this)[input]);
  return inputs;
}

std::vector<ir::TensorType> Rewriter::types(const std::vector<ValueId>& values) const {
  std::vector<ir::TensorType> types;
  for (const ValueId value : values) types.push_back(graph_.types[value]);
  return types;
}

void Rewriter::rewrite(const ir::Node& node) {
  ProgressScope::report("compiling");
  builder_.set_source(node.source);
  if (node.outputs.size() == 1 && node.blocks.empty() && node.as<ir::HostCall>() == nullptr) {
    if (values_[node.outputs[0]]) return;
    const ir::TensorType& type = graph_.types[node.outputs[0]];
    const std::optional<ir::Value> answer = rule_(node, *this);
    invariant(!answer || answer->type() == type, "a pass changed the type of a value");
    values_[node.outputs[0]] = answer ? *answer : copy_node(builder_, node, inputs(node), type);
    return;
  }
  std::vector<ir::Block> blocks;
  for (const ir::Block& inner : node.blocks) {
    blocks.push_back(builder_.block(
        types(inner.parameters), [&](const std::vector<ir::Value>& arguments) { return rewrite(inner, arguments); }));
  }
  const std::vector<ir::Value> outputs =
      builder_.add(node.primitive, inputs(node), types(node.outputs), std::move(blocks));
  for (std::size_t at = 0; at < outputs.size(); ++at) values_[node.outputs[at]] = outputs[at];
}

std::vector<ir::Value> Rewriter::rewrite(const ir::Block& block, const std::vector<ir::Value>& parameters) {
  for (std::size_t at = 0; at < parameters.size(); ++at) values_[block.parameters[at]] = parameters[at];
  for (const ir::Node& node : block.nodes) rewrite(node);
  std::vector<ir::Value> results;
  for (const ValueId result : block.results) results.push_back(values_[result]);
  return results;
}

}  // namespace snugrt::compiler
