#include "ir/graph_builder.h"

#include <algorithm>
#include <unordered_set>

#include "base/error.h"
#include "base/mix.h"
#include "ir/contents.h"
#include "ir/views.h"
#include "sym/shape.h"
#include "sym/transform.h"

namespace snugrt::ir {
namespace {

bool same_known(const Known& a, const Known& b) {
  return a.number == b.number && a.numerator == b.numerator && a.denominator == b.denominator;
}

// Only these primitives are shared when repeated.
std::optional<std::uint64_t> hash_of(const Node& node) {
  std::uint64_t result = node.primitive.index();
  for (const ValueId input : node.inputs) result = mix(result, input);
  if (node.as<MatMul>() != nullptr || node.as<Concat>() != nullptr || node.as<Scan>() != nullptr ||
      node.as<Scatter>() != nullptr)
    return result;
  const auto* map = node.as<Map>();
  const auto* reduce = node.as<Reduce>();
  if (map == nullptr && reduce == nullptr) return std::nullopt;
  for (const Instruction& step : (map != nullptr ? map->body : reduce->body).instructions)
    result = mix(result, hash(step));
  return result;
}

bool same_work(const Node& a, const Node& b) {
  if (a.inputs != b.inputs || a.primitive.index() != b.primitive.index()) return false;
  if (const auto* map = a.as<Map>()) return map->body == b.as<Map>()->body;
  if (const auto* concat = a.as<Concat>()) return concat->axis == b.as<Concat>()->axis;
  if (const auto* scan = a.as<Scan>()) return scan->op == b.as<Scan>()->op;
  if (const auto* scatter = a.as<Scatter>()) return scatter->combine == b.as<Scatter>()->combine;
  const auto* left = a.as<Reduce>();
  const auto* right = b.as<Reduce>();
  return left == nullptr || (left->op == right->op && left->extents == right->extents && left->body == right->body);
}

void drop_dead_nodes(Block& block, std::vector<bool>& live) {
  for (const ValueId result : block.results) live[result] = true;
  std::vector<Node> kept;
  for (auto node = block.nodes.rbegin(); node != block.nodes.rend(); ++node) {
    // Nodes that check or bind symbols stay, whatever becomes of their outputs.
    const bool needed = node->outputs.empty() || !node->blocks.empty() ||
                        std::any_of(node->outputs.begin(), node->outputs.end(), [&](ValueId id) { return live[id]; });
    if (!needed) continue;
    for (const ValueId input : node->inputs) live[input] = true;
    for (Block& inner : node->blocks) drop_dead_nodes(inner, live);
    kept.push_back(std::move(*node));
  }
  std::reverse(kept.begin(), kept.end());
  block.nodes = std::move(kept);
}

}  // namespace

GraphBuilder& Value::graph() const {
  check(graph_ != nullptr, "a required input is missing");
  return *graph_;
}

const TensorType& Value::type() const { return graph().graph().types[id_]; }
Expr Value::size() const { return sym::product(shape()); }

int Value::axis(std::int64_t axis) const {
  check(axis >= -rank() && axis < rank(), "axis {} is out of range for a tensor of rank {}", axis, rank());
  return static_cast<int>(axis < 0 ? axis + rank() : axis);
}

GraphBuilder::GraphBuilder() : scopes_(1) { graph_.sources.emplace_back(); }

GraphBuilder::GraphBuilder(const Graph& graph) : scopes_(1) {
  graph_.symbols = graph.symbols;
  graph_.sources = graph.sources;
  graph_.weights = graph.weights;
}

Expr GraphBuilder::new_size(std::string name) {
  graph_.symbols.push_back(std::move(name));
  return sym::size_symbol(static_cast<int>(graph_.symbols.size()) - 1);
}

Expr GraphBuilder::new_integer(std::string name) {
  return sym::integer_symbol(new_size(std::move(name)).as_atom()->id);
}

void GraphBuilder::set_source(std::string name) {
  source_ = static_cast<int>(graph_.sources.size());
  graph_.sources.push_back(std::move(name));
}

Value GraphBuilder::new_value(TensorType type) {
  check(type.rank() <= kMaxRank, "a tensor has rank {}; the limit is {}", type.rank(), kMaxRank);
  for (const Expr& extent : type.shape) {
    if (extent.range().max < 0) fail("a tensor would have the shape {}", sym::to_string(type.shape, graph_.symbols));
  }
  graph_.types.push_back(std::move(type));
  producers_.push_back(nullptr);
  return {*this, static_cast<ValueId>(graph_.types.size()) - 1};
}

Value GraphBuilder::input(std::string name, TensorType type) {
  const Value value = new_value(std::move(type));
  graph_.input_names.push_back(std::move(name));
  graph_.main.parameters.push_back(value.id());
  return value;
}

void GraphBuilder::output(std::string name, Value value, int updates_input, const Expr& padding_axes) {
  invariant(&value.graph() == this, "a value belongs to another graph");
  graph_.outputs.push_back({std::move(name), updates_input, padding_axes});
  graph_.main.results.push_back(value.id());
}

Value GraphBuilder::append_constant(Primitive primitive, TensorType type) {
  // In the outermost block, so that the value stays usable after the present block closes.
  const Value value = new_value(std::move(type));
  producers_[value.id()] = &scopes_[0].nodes.emplace_back(Node{std::move(primitive), {}, {value.id()}, {}, source_});
  return value;
}

Value GraphBuilder::weight(SourceWeight weight) {
  const Shape shape = sym::to_shape(weight.shape);
  const std::int64_t count = sym::product(shape).offset();
  check((Expr(count) * static_cast<std::int64_t>(size_of(weight.dtype))).offset() == weight.bytes.size(),
        "the weight '{}' has {} bytes for {} elements of {}", weight.name, weight.bytes.size(), count,
        name_of(weight.dtype));
  const bool could_be_shape = weight.dtype == DType::I64 || weight.dtype == DType::I32 || weight.dtype == DType::Bool;
  const bool is_blank_mask = weight.dtype == DType::Bool && count > 0 &&
                             std::ranges::count(weight.bytes.span(), weight.bytes.span()[0]) == count;
  weight.baked = count <= 1 || (could_be_shape && count <= kMaxTrackedElements) || is_blank_mask;
  const SourceWeight& kept = graph_.weights.emplace_back(std::move(weight));
  if (is_blank_mask && count > kMaxTrackedElements) {
    BodyBuilder builder;
    const Scalar element = builder.constant(load_number(kept.bytes.span().data(), DType::Bool), DType::Bool);
    return append_constant(Map{builder.finish(element)}, {kept.dtype, shape});
  }
  if (kept.baked) return literal(kept.dtype, kept.shape, kept.bytes);
  return append_constant(Weight{static_cast<int>(graph_.weights.size()) - 1}, {kept.dtype, shape});
}

Value GraphBuilder::literal(DType dtype, std::span<const std::int64_t> shape, Bytes bytes) {
  TensorType type{dtype, sym::to_shape(shape)};
  const Expr count = sym::product(type.shape);
  check((count * static_cast<std::int64_t>(size_of(dtype))).offset() == bytes.size(),
        "a constant has {} bytes for {} elements of {}", bytes.size(), count.offset(), name_of(dtype));
  if (count.offset() > kMaxTrackedElements) return append_constant(Literal{std::move(bytes)}, std::move(type));
  return known(dtype, type.shape, read_contents(dtype, bytes));
}

Value GraphBuilder::known(DType dtype, const Shape& shape, std::vector<Known> elements) {
  const auto all = [&](const auto& test) { return std::all_of(elements.begin(), elements.end(), test); };
  for (Known& element : elements) {
    if (!element.number && !is_float(dtype) && element.numerator.is_constant())
      element = {Number{element.numerator.offset()}};
  }
  const bool numeric = all([](const Known& element) { return element.number.has_value(); });
  const bool uniform = all([&](const Known& element) { return same_known(element, elements[0]); });
  Value value;
  if (numeric && !uniform) {
    std::vector<std::byte> bytes(elements.size() * size_of(dtype));
    for (std::size_t at = 0; at < elements.size(); ++at)
      store_number(&bytes[at * size_of(dtype)], dtype, elements[at].number.value());
    value = append_constant(Literal{Bytes::own(std::move(bytes))}, {dtype, shape});
  } else {
    BodyBuilder builder;
    const Scalar position = builder.index(sym::flatten(sym::loop_variables(shape), shape));
    Scalar result = builder.convert(0, dtype);
    for (std::size_t at = 0; at < elements.size(); ++at) {
      const Scalar element = to_scalar(builder, elements[at], dtype);
      result = at == 0 ? element : select(position < at, result, element);
    }
    Map map{builder.finish(result)};
    value = numeric ? append_constant(std::move(map), {dtype, shape}) : intern({std::move(map)}, {dtype, shape});
  }
  contents_[value.id()] = std::move(elements);
  return value;
}

std::vector<Value> GraphBuilder::append(Node node, std::vector<TensorType> types) {
  Node& kept = scopes_.back().nodes.emplace_back(std::move(node));
  kept.source = source_;
  std::vector<Value> outputs;
  for (TensorType& type : types) {
    outputs.push_back(new_value(std::move(type)));
    kept.outputs.push_back(outputs.back().id());
    producers_.back() = &kept;
  }
  return outputs;
}

Value GraphBuilder::intern(Node node, TensorType type) {
  std::optional<std::uint64_t> key = hash_of(node);
  if (!key) return append(std::move(node), {std::move(type)})[0];
  for (const Expr& extent : type.shape) key = mix(*key, extent.hash());
  for (const Scope& scope : scopes_) {
    for (auto [found, end] = scope.by_hash.equal_range(*key); found != end; ++found) {
      const Node& earlier = *found->second;
      if (graph_.types[earlier.outputs[0]] == type && same_work(earlier, node)) return {*this, earlier.outputs[0]};
    }
  }
  const Value value = append(std::move(node), {std::move(type)})[0];
  scopes_.back().by_hash.emplace(*key, producers_[value.id()]);
  return value;
}

Value GraphBuilder::add(Primitive primitive, std::span<const Value> inputs, TensorType type) {
  Node node{std::move(primitive)};
  std::vector<const Contents*> known_inputs;
  for (const Value& input : inputs) {
    invariant(&input.graph() == this, "a value belongs to another graph");
    node.inputs.push_back(input.id());
    if (const Contents* elements = contents(input)) known_inputs.push_back(elements);
  }
  if (const Instruction* load = view_load(node.primitive); load != nullptr && load->stored == type.dtype) {
    const Value source = inputs[load->slot];
    if (source.shape() == type.shape && load->index == sym::loop_variables(type.shape)) return source;
    const Node* earlier = producer(source);
    const Instruction* inner = earlier != nullptr ? view_load(earlier->primitive) : nullptr;
    if (inner != nullptr && inner->stored == type.dtype) {
      Instruction composed = *inner;
      composed.slot = 0;
      for (Expr& index : composed.index) index = sym::substitute_loops(index, load->index);
      if (complexity(composed.index) <= kMaxIndexComplexity) {
        const Value origin(*this, earlier->inputs[inner->slot]);
        return add(Map{{{std::move(composed)}, 0}}, {&origin, 1}, std::move(type));
      }
    }
  }
  std::optional<Contents> elements;
  if (known_inputs.size() == inputs.size())
    elements = evaluate_node(graph_, node, type, known_inputs, kMaxTrackedElements);
  // With no inputs the node is already as simple as a literal, and its index arithmetic may fuse better.
  if (elements && !inputs.empty()) return known(type.dtype, type.shape, std::move(*elements));
  const Value value = intern(std::move(node), std::move(type));
  if (elements) contents_[value.id()] = std::move(*elements);
  return value;
}

std::vector<Value> GraphBuilder::add(Primitive primitive, std::span<const Value> inputs, std::vector<TensorType> types,
                                     std::vector<Block> blocks) {
  Node node{.primitive = std::move(primitive), .blocks = std::move(blocks)};
  for (const Value& input : inputs) {
    invariant(&input.graph() == this, "a value belongs to another graph");
    node.inputs.push_back(input.id());
  }
  // Until the block closes, whatever needs these numbers again gets the same symbols, and does not read them back.
  if (const auto* bind = node.as<BindDim>()) {
    Contents& elements = baked_[node.inputs[0]] = {};
    for (const int symbol : bind->symbols) elements.push_back({std::nullopt, sym::integer_symbol(symbol)});
  }
  return append(std::move(node), std::move(types));
}

void GraphBuilder::require(const Expr& condition, std::string message) {
  check(condition != 0, "{}", message);
  if (condition.is_constant() || !scopes_.back().required.insert(condition.hash()).second) return;
  append({Require{condition, std::move(message)}}, {});
}

Block GraphBuilder::close_scope() {
  Block block;
  for (Node& node : scopes_.back().nodes) {
    for (const ValueId output : node.outputs) producers_[output] = nullptr;
    if (node.as<BindDim>() != nullptr) baked_.erase(node.inputs[0]);
    block.nodes.push_back(std::move(node));
  }
  scopes_.pop_back();
  return block;
}

Block GraphBuilder::block(std::vector<TensorType> parameters,
                          const std::function<std::vector<Value>(std::vector<Value>)>& fill) {
  std::vector<Value> arguments;
  for (TensorType& type : parameters) arguments.push_back(new_value(std::move(type)));
  const int source = source_;
  scopes_.emplace_back();
  std::vector<Value> results;
  try {
    results = fill(arguments);
  } catch (...) {
    close_scope();
    throw;
  }
  Block block = close_scope();
  source_ = source;
  for (const Value& argument : arguments) block.parameters.push_back(argument.id());
  for (const Value& result : results) {
    invariant(&result.graph() == this, "a value belongs to another graph");
    block.results.push_back(result.id());
  }
  return block;
}

const std::vector<Known>* GraphBuilder::contents(Value value) const {
  const auto found = contents_.find(value.id());
  return found == contents_.end() ? nullptr : &found->second;
}

const std::vector<Known>* GraphBuilder::bake(Value value) {
  if (const Contents* elements = contents(value)) return elements;
  if (const auto found = baked_.find(value.id()); found != baked_.end()) return &found->second;

  constexpr std::size_t kMaxNodes = 256;
  std::vector<ValueId> needed{value.id()};
  for (std::size_t next = 0; next < needed.size(); ++next) {
    const Node* node = producers_[needed[next]];
    const std::optional<std::int64_t> count = sym::product(graph_.types[needed[next]].shape).constant();
    if (node == nullptr || !count || *count > kMaxBakedElements || needed.size() > kMaxNodes) return nullptr;
    for (const ValueId input : node->inputs) {
      if (!contents_.contains(input) && std::find(needed.begin(), needed.end(), input) == needed.end())
        needed.push_back(input);
    }
  }
  std::sort(needed.begin(), needed.end());
  std::unordered_map<ValueId, Contents> results;
  for (const ValueId id : needed) {
    const Node& node = *producers_[id];
    const TensorType& type = graph_.types[id];
    std::vector<const Contents*> inputs;
    for (const ValueId input : node.inputs)
      inputs.push_back(results.contains(input) ? &results[input] : &contents_[input]);
    std::optional<Contents> elements = evaluate_node(graph_, node, type, inputs, kMaxBakedElements);
    if (const auto* weight = node.as<Weight>())
      elements = read_contents(type.dtype, graph_.weights[weight->index].bytes);
    if (const auto* literal = node.as<Literal>()) elements = read_contents(type.dtype, literal->bytes);
    if (!elements) return nullptr;
    results[id] = std::move(*elements);
  }
  for (const ValueId id : needed) {
    if (const auto* weight = producers_[id]->as<Weight>()) graph_.weights[weight->index].baked = true;
  }
  return &(baked_[value.id()] = std::move(results[value.id()]));
}

const Node* GraphBuilder::producer(Value value) const { return producers_[value.id()]; }

Graph GraphBuilder::finish() && {
  graph_.main.nodes = close_scope().nodes;
  std::vector<bool> live(graph_.types.size());
  drop_dead_nodes(graph_.main, live);
  return std::move(graph_);
}

}  // namespace snugrt::ir
