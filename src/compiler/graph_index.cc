#include "compiler/graph_index.h"

#include <algorithm>

#include "ir/dependence.h"
#include "ir/views.h"
#include "sym/shape.h"
#include "sym/transform.h"

namespace snugrt::compiler {
namespace {

template <typename Primitive>
auto* find_body(Primitive& primitive) {
  if (auto* map = std::get_if<ir::Map>(&primitive)) return &map->body;
  if (auto* reduce = std::get_if<ir::Reduce>(&primitive)) return &reduce->body;
  auto* attention = std::get_if<ir::Attention>(&primitive);
  return attention != nullptr ? &attention->score : nullptr;
}

}  // namespace

void for_each_node(const ir::Block& block, const std::function<void(const ir::Node&, const ir::Block&)>& visit) {
  for (const ir::Node& node : block.nodes) {
    for (const ir::Block& inner : node.blocks) for_each_node(inner, visit);
    visit(node, block);
  }
}

const ir::Body* body_of(const ir::Node& node) { return find_body(node.primitive); }
ir::Body* body_of(ir::Node& node) { return find_body(node.primitive); }

GraphIndex::GraphIndex(const ir::Graph& graph) : graph_(graph), values_(graph.types.size()) { add_block(graph.main); }

void GraphIndex::add_block(const ir::Block& block) {
  for (const ValueId parameter : block.parameters)
    values_[parameter] = {.block = &block, .quantised = has_quantised_type(parameter)};
  for (const ir::Node& node : block.nodes) {
    for (const ValueId input : node.inputs) {
      std::vector<const ir::Node*>& users = values_[input].users;
      if (users.empty() || users.back() != &node) users.push_back(&node);
    }
    for (const ir::Block& inner : node.blocks) add_block(inner);
    const bool dequantises =
        node.as<ir::Map>() != nullptr &&
        std::any_of(node.inputs.begin(), node.inputs.end(), [&](ValueId input) { return is_quantised(input); });
    for (const ValueId output : node.outputs)
      values_[output] = {&node, &block, {}, makes_constant(node), dequantises || has_quantised_type(output)};
  }
  for (const ValueId result : block.results) values_[result].users.push_back(nullptr);
}

bool GraphIndex::has_quantised_type(ValueId value) const {
  return size_of(type(value).dtype) == 1 && type(value).dtype != DType::Bool;
}

bool GraphIndex::makes_constant(const ir::Node& node) const {
  if (!node.blocks.empty() || node.as<ir::HostCall>() != nullptr || ir::mentions_symbols(type(node.outputs[0]).shape))
    return false;
  if (!std::all_of(node.inputs.begin(), node.inputs.end(), [&](ValueId input) { return is_constant(input); }))
    return false;
  if (const auto* reduce = node.as<ir::Reduce>(); reduce != nullptr && ir::mentions_symbols(reduce->extents))
    return false;
  if (const auto* conv = node.as<ir::Conv>(); conv != nullptr && ir::mentions_symbols(conv->window.pads_before))
    return false;
  if (const auto* attention = node.as<ir::Attention>();
      attention != nullptr && ir::mentions_symbols({&attention->key_end, 1}))
    return false;
  const ir::Body* body = body_of(node);
  return body == nullptr || !ir::mentions_symbols(*body);
}

const ir::Instruction* GraphIndex::view(ValueId value) const {
  const ir::Instruction* load = producer(value) != nullptr ? ir::view_load(producer(value)->primitive) : nullptr;
  return load != nullptr && load->stored == type(value).dtype ? load : nullptr;
}

}  // namespace snugrt::compiler
