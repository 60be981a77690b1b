#include "compiler/constants.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "compiler/bytes_of.h"
#include "compiler/passes/rewrite.h"
#include "ops/map.h"
#include "sym/shape.h"

namespace snugrt::compiler {
namespace {

// In an order that can run, as ids grow along the graph.
std::set<ValueId> ancestors(const GraphIndex& index, ValueId value) {
  std::set<ValueId> found{value};
  for (std::vector<ValueId> pending{value}; !pending.empty();) {
    const ir::Node& node = *index.producer(pending.back());
    pending.pop_back();
    for (const ValueId input : node.inputs) {
      if (found.insert(input).second) pending.push_back(input);
    }
  }
  return found;
}

Digest structure_of(const ir::Graph& graph) {
  Hasher hasher;
  hasher.add(ir::to_string(graph));
  for (const ir::Node& node : graph.main.nodes) {
    if (const auto* literal = node.as<ir::Literal>()) hasher.add(literal->bytes.span());
  }
  return hasher.digest();
}

}  // namespace

BufferId Constants::add(ValueId value, const std::function<ir::Value(ir::Value)>& finish) {
  Derivation derivation;
  ir::GraphBuilder builder;
  std::unordered_map<ValueId, ir::Value> copies;
  for (const ValueId id : ancestors(index_, value)) {
    ir::Node node = *index_.producer(id);
    if (const auto* weight = node.as<ir::Weight>()) {
      copies[id] = builder.input(fmt::format("weight{}", derivation.weights.size()), index_.type(id));
      derivation.weights.push_back(weight->index);
      continue;
    }
    std::vector<ir::Value> inputs;
    for (const ValueId input : node.inputs) inputs.push_back(copies[input]);
    node.source = 0;
    copies[id] = copy_node(builder, node, inputs, index_.type(id));
  }
  const ir::Value result = finish(copies[value]);
  const ir::TensorType type = result.type();
  builder.output("constant", result);
  derivation.graph = std::move(builder).finish();
  derivation.structure = structure_of(derivation.graph);
  derivation.origin = value;

  Hasher key;
  key.add(derivation.structure);
  for (const int weight : derivation.weights) key.add(weight);
  const auto [entry, added] = by_recipe_.emplace(key.digest(), -1);
  if (added) {
    const std::string& name = derivation.weights.empty() ? index_.graph().sources[index_.producer(value)->source]
                                                         : index_.graph().weights[derivation.weights[0]].name;
    const Expr bytes = bytes_of(type);
    entry->second =
        schedule_.add_buffer({.kind = engine::BufferKind::Constant, .bytes = bytes, .name = name}, type.dtype);
    derivations_.emplace(entry->second, std::move(derivation));
  }
  return entry->second;
}

BufferId Constants::buffer_of(ValueId value) {
  if (!by_value_.contains(value)) {
    const BufferId buffer = add(value, [](ir::Value same) { return same; });
    by_value_[value] = buffer;
  }
  return by_value_[value];
}

BufferId Constants::derive(BufferId source, const View& view, const std::function<ir::Value(ir::Value)>& pack) {
  invariant(derivations_.contains(source), "a constant was derived from a buffer that is not one");
  return add(derivations_[source].origin, [&](ir::Value whole) {
    return pack(ops::reindex(whole, view.shape, [&](const ops::Index& at) {
      return sym::unflatten(view.offset + sym::dot(at, view.strides), whole.shape());
    }));
  });
}

void Constants::write_recipes(const std::vector<bool>& used,
                              const std::function<engine::Program(const ir::Graph&)>& compile) {
  engine::Program& program = schedule_.program;
  std::map<Digest, std::shared_ptr<const engine::Program>> compiled;
  for (const auto& [buffer, derivation] : derivations_) {
    if (!used[buffer]) continue;
    program.buffers[buffer].index = static_cast<int>(program.constants.size());
    engine::Recipe& recipe = program.constants.emplace_back(engine::Recipe{derivation.weights});
    const std::vector<ir::Node>& nodes = derivation.graph.main.nodes;
    if (nodes.empty() && recipe.weights.size() == 1) continue;
    if (nodes.size() == 1 && nodes[0].as<ir::Literal>() != nullptr) {
      recipe = {.literal = nodes[0].as<ir::Literal>()->bytes};
      continue;
    }
    std::shared_ptr<const engine::Program>& shared = compiled[derivation.structure];
    if (!shared) shared = std::make_shared<const engine::Program>(compile(derivation.graph));
    recipe.program = shared;
  }
}

}  // namespace snugrt::compiler
