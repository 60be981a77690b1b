#include <algorithm>
#include <unordered_map>

#include "compiler/faults.h"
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
  bool has_twin(ValueId value) const { return twins_.contains(value); }
  ir::Value twin(ValueId value) const { return twins_.at(value); }
  ir::Value define(Rewriter& rewriter, ValueId value, ir::Value twin) {
    twins_[value] = twin;
    return ops::convert(twin, rewriter.index().type(value).dtype);
  }

 private:
  std::unordered_map<ValueId, ir::Value> twins_;
};

ir::Graph widen(const ir::Graph& graph) {
  Retyping wide;
  return Rewriter::run(graph, [&](const ir::Node& node, Rewriter& rewriter) -> std::optional<ir::Value> {
    if (node.inputs.empty()) return std::nullopt;
    const GraphIndex& index = rewriter.index();
    // A body loads halves as they are; other nodes take operands of their own type.
    const std::size_t typed = body_of(node) != nullptr ? product_operands(node) : node.inputs.size();
    std::vector<ir::Value> inputs;
    for (const ValueId input : node.inputs) {
      const bool widens = is_half(index.type(input).dtype) && inputs.size() < typed;
      inputs.push_back(wide.has_twin(input) ? wide.twin(input)
                       : widens             ? ops::convert(rewriter[input], DType::F32)
                                            : rewriter[input]);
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

// Overflow would turn into NaN and spread, far from its cause, so it fails the run instead.
ir::Value rounded_to(ir::Value x, DType half) {
  if (half != DType::F16 || x.dtype() == half) return ops::convert(x, half);
  constexpr double kFirstOverflow = 65520;
  return ops::map(x.graph(), half, x.shape(), [&](ops::Point& point) {
    const ir::Scalar element = point.load(x, point.at());
    const ir::Scalar code = point.convert(select(abs(element) >= kFirstOverflow, 2, 0), DType::I64);
    const ir::Scalar zero = point.add({.code = ir::Code::Bound,
                                       .type = DType::I64,
                                       .stored = half,
                                       .args = {code.reg(), -1, -1},
                                       .slot = kOverflowCheck,
                                       .index = {2}});
    return element - point.convert(zero, DType::F32);
  });
}

ir::Graph narrow(const ir::Graph& graph, DType half) {
  const GraphIndex index(graph);
  const auto needs_rounding = [&](const ir::Node& node) {
    return product_operands(node) > 0 && index.type(node.inputs[0]).dtype != half &&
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

  Retyping halves;
  const auto operand = [&](Rewriter& rewriter, ValueId value) {
    const Access source = source_of(value);
    if (!rounded[source.value]) return rounded_to(rewriter[value], half);
    const ir::Value whole =
        halves.has_twin(source.value) ? halves.twin(source.value) : rounded_to(rewriter[source.value], half);
    return ops::reindex(whole, index.type(value).shape, [&](const ops::Index&) { return source.index; });
  };
  return Rewriter::run(graph, [&](const ir::Node& node, Rewriter& rewriter) {
    const ValueId value = node.outputs[0];
    std::vector<ir::Value> inputs = rewriter.inputs(node);
    for (std::size_t slot = 0; needs_rounding(node) && slot < product_operands(node); ++slot)
      inputs[slot] = operand(rewriter, node.inputs[slot]);
    const ir::Value result = copy_node(rewriter.builder(), node, inputs, index.type(value));
    const bool shares = rounded[value] && !exact[value] && !index.is_constant(value);
    return shares ? halves.define(rewriter, value, rounded_to(result, half)) : result;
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
