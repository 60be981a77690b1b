#include <algorithm>
#include <functional>

#include "compiler/passes/access.h"
#include "compiler/passes/magnitudes.h"
#include "compiler/passes/passes.h"
#include "ir/e4m3.h"
#include "ops/elementwise.h"
#include "ops/reduce.h"
#include "ops/values.h"
#include "ops/views.h"
#include "sym/shape.h"

namespace snugrt::compiler {
namespace {

using ir::Scalar;
using ir::Value;

constexpr double kLargest = 448;          // Of E4M3.
constexpr double kSmallestRange = 1e-30;  // Keeps the scale of a row of zeros finite.

// Rounding both operands to E4M3 can add an eighth to a sum, and later roundings a little more.
constexpr double kRoundingAllowance = 1.25;
constexpr double kSmallestLength = 1e-15;  // Of a row of weights whose squares underflow.

// Smaller products would gain less than their quantisation costs, and are often a model's first and last.
constexpr std::int64_t kLeastRows = 16;
constexpr std::int64_t kLeastWidth = 128;
constexpr std::int64_t kWidthMultiple = 16;

bool is_worth_quantising(const ir::Node& node, const GraphIndex& index) {
  if (node.as<ir::MatMul>() == nullptr || index.type(node.outputs[0]).rank() != 2) return false;
  const ValueId weight = node.inputs[1];
  if (!index.is_constant(weight) || index.is_quantised(weight) || index.is_constant(node.inputs[0])) return false;
  for (const sym::Expr& extent : index.type(weight).shape) {
    if (extent.offset() < kLeastWidth || extent.offset() % kWidthMultiple != 0) return false;
  }
  return index.type(node.outputs[0]).shape[0].range().max >= kLeastRows;
}

struct Rows {
  Value codes;
  Value scales;  // [rows or 1, 1]. That of a row which holds an infinity or NaN spreads it to the row's results.
};

Value scales_for(Value ranges) {
  return ops::unary(ranges, [](const Scalar& range) { return max(range, kSmallestRange) * (1 / kLargest); });
}

Value inverses_of(Value scales) {
  return ops::unary(scales, [](const Scalar& scale) { return 1 / scale; });
}

Value encode(Value x, Value inverse_scales) {
  return ops::elementwise(DType::F8E4M3FN, {x, inverse_scales},
                          [](ops::Scalars s) { return ir::encode_e4m3_in_range(s[0] * s[1]); });
}

Rows quantise_rows(Value x) {
  const Value magnitudes = ops::apply(ir::Op::Abs, ops::convert(x, DType::F32));
  const Value scales = scales_for(ops::reduce(ir::Op::Max, magnitudes, {1}, true));
  return {encode(x, inverses_of(scales)), scales};
}

Value squared_lengths(Value x, Value factors) {
  const auto square = [](ops::Scalars s) { return (s[0] * s[1]) * (s[0] * s[1]); };
  return ops::reduce(ir::Op::Add, ops::elementwise(DType::F32, {x, factors}, square), {1}, true);
}

// Cauchy and Schwarz: no result exceeds the length of its row of x times that of the longest row of weights.
Value bound_of_product(Value x, Value scales, Value weight_rows) {
  const Value one = ops::full(x.graph(), DType::F32, {}, 1);
  const Value longest = ops::unary(ops::reduce(ir::Op::Max, squared_lengths(weight_rows, one), {0}, true),
                                   [](const Scalar& s) { return (sqrt(s) + kSmallestLength) * kRoundingAllowance; });
  const Value lengths = ops::elementwise(DType::F32, {squared_lengths(x, inverses_of(scales)), scales},
                                         [](ops::Scalars s) { return sqrt(s[0]) * s[1]; });
  return ops::apply(ir::Op::Mul, lengths, longest);
}

// A kernel that makes only a tile of each row cannot find the row's largest element. But E4M3 is a floating-point type
// whose normal numbers span 28,000 to 1, so a loose bound scales a row as well as its maximum does. Where one is known
// beforehand, the kernels that make a product's input store it as E4M3 and nothing else.
class Quantiser {
 public:
  explicit Quantiser(const ir::Graph& graph) : magnitudes_(graph) {}

  std::optional<Value> rewrite(const ir::Node& node, Rewriter& rewriter) {
    if (!is_worth_quantising(node, rewriter.index())) {
      early(rewriter, [&] { magnitudes_.follow(node, rewriter); });
      return std::nullopt;
    }
    const ir::TensorType& type = rewriter.index().type(node.outputs[0]);
    const Value weight_rows = ops::transpose(rewriter[node.inputs[1]], {1, 0});
    std::optional<Rows> a = quantise_at_source(node.inputs[0], rewriter);
    if (!a) {
      const Value x = rewriter[node.inputs[0]];
      a = quantise_rows(x);
      early(rewriter, [&] { magnitudes_.set(node.outputs[0], bound_of_product(x, a->scales, weight_rows)); });
    }
    const Rows b = quantise_rows(weight_rows);
    const Value sums = rewriter.builder().add(ir::MatMul{}, std::array{a->codes, ops::transpose(b.codes, {1, 0})},
                                              {DType::F32, type.shape});
    return ops::elementwise(type.dtype, {sums, a->scales, ops::transpose(b.scales, {1, 0})},
                            [](ops::Scalars s) { return s[0] * s[1] * s[2]; });
  }

  // Moves the work on bounds as far up as its inputs allow, so that it precedes the kernels which apply the scales.
  void hoist_bounds(ir::Graph& graph) {
    std::vector<ir::Node>& nodes = graph.main.nodes;
    is_early_.resize(graph.types.size());
    const auto is_movable = [&](const ir::Node& node) {
      return node.outputs.size() == 1 && is_early_[node.outputs[0]];
    };
    const GraphIndex index(graph);
    for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
      if (!is_movable(*node)) continue;
      for (const ValueId input : node->inputs) is_early_[input] = is_early_[input] || index.is_constant(input);
    }
    std::vector<std::pair<int, ir::Node>> ranked;
    std::vector<int> made_at(graph.types.size(), -1);
    int barrier = -1;  // The last node that binds a size, or may check one that was bound.
    for (ir::Node& node : nodes) {
      int rank = static_cast<int>(ranked.size());
      if (is_movable(node)) {
        rank = barrier;
        for (const ValueId input : node.inputs) rank = std::max(rank, made_at[input]);
      } else if (node.as<ir::Require>() != nullptr ? barrier >= 0 : binds_sizes(node)) {
        barrier = rank;
      }
      for (const ValueId output : node.outputs) made_at[output] = rank;
      ranked.emplace_back(rank, std::move(node));
    }
    std::ranges::stable_sort(ranked, {}, &std::pair<int, ir::Node>::first);
    for (std::size_t at = 0; at < nodes.size(); ++at) nodes[at] = std::move(ranked[at].second);
  }

 private:
  static bool binds_sizes(const ir::Node& node) {
    return node.as<ir::BindDim>() != nullptr || node.as<ir::HostCall>() != nullptr || !node.blocks.empty();
  }

  void early(Rewriter& rewriter, const std::function<void()>& build) {
    is_early_.resize(rewriter.builder().graph().types.size(), false);
    build();
    is_early_.resize(rewriter.builder().graph().types.size(), true);
  }

  std::optional<Rows> quantise_at_source(ValueId x, Rewriter& rewriter) {
    const GraphIndex& index = rewriter.index();
    const Shape& shape = index.type(x).shape;
    const Access source = through_views(index, {x, sym::loop_variables(shape)});
    if (!magnitudes_[source.value]) return std::nullopt;
    Value inverses;
    Value row_scales;
    early(rewriter, [&] {
      const Value scales = scales_for(magnitudes_[source.value]);
      inverses = inverses_of(scales);
      row_scales = bound_at(scales, source.index, shape);
    });
    if (row_scales.dim(1) != 1) return std::nullopt;

    // The kernel that makes a part can only encode it if that comes before the Concat.
    const auto* concat = index.made_by<ir::Concat>(source.value);
    Value codes;
    if (concat != nullptr && inverses.dim(concat->axis) == 1) {
      std::vector<Value> parts = rewriter.inputs(*index.producer(source.value));
      for (Value& part : parts) part = encode(part, inverses);
      codes = ops::concat(parts, concat->axis);
    } else {
      codes = encode(rewriter[source.value], inverses);
    }
    return Rows{ops::reindex(codes, shape, [&](const ops::Index&) { return source.index; }), row_scales};
  }

  Magnitudes magnitudes_;
  std::vector<bool> is_early_;  // By value of the new graph.
};

}  // namespace

ir::Graph quantise_products(const ir::Graph& graph) {
  Quantiser quantiser(graph);
  ir::Graph result = Rewriter::run(graph, std::bind_front(&Quantiser::rewrite, &quantiser));
  quantiser.hoist_bounds(result);
  return result;
}

}  // namespace snugrt::compiler
