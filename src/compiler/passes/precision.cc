#include <algorithm>
#include <unordered_map>

#include "compiler/passes/access.h"
#include "compiler/passes/passes.h"
#include "ops/elementwise.h"
#include "sym/shape.h"

namespace snugrt::compiler {
namespace {

// How many of the node's first inputs go through tensor cores.
std::size_t product_operands(const ir::Node& node) {
  if (node.as<ir::Attention>() != nullptr) return 3;
  return node.as<ir::MatMul>() != nullptr || node.as<ir::Conv>() != nullptr ? 2 : 0;
}

// Keeps, beside each value whose type changes, its twin in the new type. The value itself becomes a conversion of the
// twin, which is dropped if all its users take the twin.
class Retyping {
 public:
  explicit Retyping(DType dtype) : dtype_(dtype) {}

  bool has_twin(ValueId value) const { return twins_.contains(value); }
  ir::Value twin(Rewriter& rewriter, ValueId value) const {
    return has_twin(value) ? twins_.at(value) : ops::convert(rewriter[value], dtype_);
  }
  ir::Value define(Rewriter& rewriter, ValueId value, ir::Value twin) {
    twins_[value] = twin;
    return ops::convert(twin, rewriter.index().type(value).dtype);
  }

 private:
  DType dtype_;
  std::unordered_map<ValueId, ir::Value> twins_;
};

ir::Graph widen(const ir::Graph& graph) {
  Retyping wide(DType::F32);
  return Rewriter::run(graph, [&](const ir::Node& node, Rewriter& rewriter) -> std::optional<ir::Value> {
    if (node.inputs.empty()) return std::nullopt;
    const GraphIndex& index = rewriter.index();
    // A body loads halves as they are; other nodes take operands of their own type.
    const std::size_t typed = body_of(node) != nullptr ? product_operands(node) : node.inputs.size();
    std::vector<ir::Value> inputs;
    for (const ValueId input : node.inputs) {
      const bool widens = is_half(index.type(input).dtype) && (inputs.size() < typed || wide.has_twin(input));
      inputs.push_back(widens ? wide.twin(rewriter, input) : rewriter[input]);
    }
    ir::Node copy = node;
    if (ir::Body* body = body_of(copy)) {
      for (ir::Instruction& step : body->instructions) {
        if (step.code == ir::Code::Load) step.stored = inputs[step.slot].dtype();
      }
    }
    const ir::TensorType& type = index.type(node.outputs[0]);
    if (!is_half(type.dtype)) return copy_node(rewriter.builder(), copy, inputs, type);
    return wide.define(rewriter, node.outputs[0],
                       copy_node(rewriter.builder(), copy, inputs, {DType::F32, type.shape}));
  });
}

ir::Graph narrow(const ir::Graph& graph, DType half) {
  const GraphIndex index(graph);
  const auto needs_rounding = [&](const ir::Node& node) {
    return product_operands(node) > 0 && index.type(node.outputs[0]).dtype != half &&
           !index.is_quantised(node.inputs[1]);
  };
  const auto source_of = [&](ValueId operand) {
    return through_views(index, {operand, sym::loop_variables(index.type(operand).shape)});
  };
  // What a product reads in full is rounded anyway, so its other users read the same copy. The caller never does.
  std::vector<bool> rounded(graph.types.size());
  for_each_node(graph.main, [&](const ir::Node& node, const ir::Block&) {
    for (std::size_t slot = 0; needs_rounding(node) && slot < product_operands(node); ++slot) {
      const ValueId source = source_of(node.inputs[slot]).value;
      const std::vector<const ir::Node*>& users = index.users(source);
      const bool whole = sym::product(index.type(source).shape) == sym::product(index.type(node.inputs[slot]).shape);
      const bool sliced_for_attention = node.as<ir::Attention>() != nullptr && users.size() <= 3;
      rounded[source] = rounded[source] || whole || sliced_for_attention;
    }
  });
  std::vector<bool> exact(graph.types.size());
  for (const ValueId result : graph.main.results) exact[source_of(result).value] = true;

  Retyping halves(half);
  return Rewriter::run(graph, [&](const ir::Node& node, Rewriter& rewriter) -> std::optional<ir::Value> {
    const ValueId value = node.outputs[0];
    std::vector<ir::Value> inputs = rewriter.inputs(node);
    if (!needs_rounding(node)) {
      if (!rounded[value] || exact[value] || index.is_constant(value)) return std::nullopt;
      const ir::Value copy = copy_node(rewriter.builder(), node, inputs, index.type(value));
      return halves.define(rewriter, value, ops::convert(copy, half));
    }
    for (std::size_t slot = 0; slot < product_operands(node); ++slot) {
      const Access source = source_of(node.inputs[slot]);
      inputs[slot] = !rounded[source.value] && !halves.has_twin(source.value)
                         ? ops::convert(inputs[slot], half)
                         : ops::reindex(halves.twin(rewriter, source.value), inputs[slot].shape(),
                                        [&](const ops::Index&) { return source.index; });
    }
    return halves.define(rewriter, value,
                         rewriter.builder().add(node.primitive, inputs, {half, index.type(value).shape}));
  });
}

}  // namespace

ir::Graph set_precision(const ir::Graph& graph, Precision precision) {
  if (precision == Precision::Fp16) return narrow(graph, DType::F16);
  if (precision == Precision::Bf16) return narrow(graph, DType::BF16);
  const auto holds_halves = [](const ir::TensorType& type) { return is_half(type.dtype); };
  const bool widens = precision == Precision::Fp32 && std::any_of(graph.types.begin(), graph.types.end(), holds_halves);
  return widens ? widen(graph) : graph;
}

}  // namespace snugrt::compiler
