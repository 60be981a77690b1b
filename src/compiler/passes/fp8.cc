#include "compiler/passes/passes.h"
#include "compiler/passes/rewrite.h"
#include "ops/elementwise.h"
#include "ops/reduce.h"
#include "ops/views.h"

namespace snugrt::compiler {
namespace {

using ir::Scalar;
using ir::Value;

constexpr double kLargest = 448;          // Of E4M3.
constexpr double kSmallestRange = 1e-30;  // Keeps the scale of a row of zeros finite.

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

// ops::encode for a number known to be finite and in range, in a third of the instructions. Adding 2^20 times the
// number's own power of two makes the float adder round it to three bits of mantissa, which end up lowest in the sum.
Scalar encode_in_range(const Scalar& x) {
  constexpr int kExponentMask = 0x7f800000;
  constexpr int kLeastExponent = 127 - 6;  // Below 2^-6 the spacing stays the same.
  ir::BodyBuilder& body = x.builder();
  const Scalar bits = body.bitcast(x, DType::I32);
  const Scalar shifter = max(bits & kExponentMask, kLeastExponent << 23) + (20 << 23);
  const Scalar sum = body.bitcast(abs(x) + body.bitcast(shifter, DType::F32), DType::I32);
  return ((sum + (sum >> 20) - ((kLeastExponent + 20) << 3)) & 0x7f) | ((bits >> 24) & 0x80);
}

struct Rows {
  Value codes;
  Value scales;  // [rows, 1]. That of a row which holds an infinity or NaN spreads it to the row's results.
};

Rows quantise_rows(Value x) {
  const Value ranges = ops::reduce(ir::Op::Max, ops::apply(ir::Op::Abs, ops::convert(x, DType::F32)), {1}, true);
  const Value scales =
      ops::unary(ranges, [](const Scalar& range) { return max(range, kSmallestRange) * (1 / kLargest); });
  const Value codes =
      ops::elementwise(DType::F8E4M3FN, {x, scales}, [](ops::Scalars s) { return encode_in_range(s[0] * (1 / s[1])); });
  return {codes, scales};
}

}  // namespace

ir::Graph quantise_products(const ir::Graph& graph) {
  return Rewriter::run(graph, [](const ir::Node& node, Rewriter& rewriter) -> std::optional<Value> {
    if (!is_worth_quantising(node, rewriter.index())) return std::nullopt;
    const ir::TensorType& type = rewriter.index().type(node.outputs[0]);
    const Rows a = quantise_rows(rewriter[node.inputs[0]]);
    const Rows b = quantise_rows(ops::transpose(rewriter[node.inputs[1]], {1, 0}));
    const Value sums = rewriter.builder().add(ir::MatMul{}, std::array{a.codes, ops::transpose(b.codes, {1, 0})},
                                              {DType::F32, type.shape});
    return ops::elementwise(type.dtype, {sums, a.scales, ops::transpose(b.scales, {1, 0})},
                            [](ops::Scalars s) { return s[0] * s[1] * s[2]; });
  });
}

}  // namespace snugrt::compiler
