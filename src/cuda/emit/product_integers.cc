#include "cuda/emit/product_integers.h"

#include <array>

#include "compiler/dequantized.h"
#include "compiler/origins.h"
#include "cuda/emit/body_printer.h"
#include "ops/elementwise.h"
#include "ops/quantize.h"
#include "ops/views.h"
#include "sym/shape.h"

namespace snugrt::cuda {
namespace {

using compiler::Dequantized;
using ir::Scalar;
using ir::Value;
using ops::Index;

/// Beyond this, sums of bytes could overflow 32 bits.
constexpr std::int64_t kMostDepth = 1 << 16;

/// How a tensor core reads an input's codes: as `type`, less `offset`.
struct Bytes {
  DType type;
  int offset;
};

/// Where it can, it moves the zero point to zero, as padding needs.
Bytes bytes_for(const Dequantized& x) {
  const DType stored = x.code.code_type().value();  // NOLINT(bugprone-unchecked-optional-access)
  const int middle = static_cast<int>(ops::middle_of(stored));
  const int lowest = middle - (1 << (bit_width(stored) - 1));
  return x.zero_point.constant() == lowest ? Bytes{DType::U8, lowest} : Bytes{DType::I8, middle};
}

Value codes_of(const Dequantized& x, Value value) {
  const Bytes bytes = bytes_for(x);
  return ops::map(value.graph(), bytes.type, value.shape(),
                  [&](ops::Point& point) { return x.code.whole_at(point, point.at()) - bytes.offset; });
}

bool has_one_zero_point(const Dequantized& x, const Shape& shape) {
  const Index index = sym::loop_variables(shape);
  return !x.zero_point.depends_on(index, 0) && !x.zero_point.depends_on(index, 1);
}

/// What the rest of the input's zero point has added to each column's sums.
Value zero_point_terms(const Dequantized& input, Value rows) {
  const Value totals =
      ops::map_reduce(rows.graph(), DType::I32, {rows.dim(0)}, ir::Op::Add, {rows.dim(1)},
                      [&](ops::Point& point) { return point.load(rows, {point.at()[0], point.inner()[0]}); });
  return ops::map(rows.graph(), DType::F32, totals.shape(), [&](ops::Point& point) {
    const Scalar rest = input.zero_point.whole_at(point, {0, 0}) - bytes_for(input).offset;
    return convert(rest * point.load(totals, point.at()), DType::F32);
  });
}

}  // namespace

std::optional<Value> integer_product(const ir::Primitive& primitive, std::span<const Value> inputs,
                                     const ir::TensorType& type) {
  const auto* conv = std::get_if<ir::Conv>(&primitive);
  const bool is_matrix = std::holds_alternative<ir::MatMul>(primitive) && type.rank() == 2;
  if (conv != nullptr ? conv->groups > 1 : !is_matrix) return std::nullopt;
  const Value left = inputs[0];
  const Value right = inputs[1];
  if (!compiler::is_constant(right) || right.size() == 0) return std::nullopt;
  const std::optional<Dequantized> input = compiler::as_dequantized(left);
  const std::optional<Dequantized> weight = compiler::as_dequantized(right);
  const int column_axis = is_matrix ? 1 : 0;
  if (!input || !weight || !scales_factor_out(*input, *weight, left, right, column_axis) ||
      !compiler::depends_on_input(left)) {
    return std::nullopt;
  }
  const bool is_centred = input->zero_point.constant() == bytes_for(*input).offset;
  const bool fits =
      is_matrix ? has_one_zero_point(*input, left.shape()) : is_centred && right.dim(-1) % kVectorBytes == Expr(0);
  if (!fits || (right.size() / right.dim(column_axis)).offset() > kMostDepth) return std::nullopt;

  const Value rows = ops::move_axis(codes_of(*weight, right), column_axis, 0);
  // An epilogue can use only what was computed before its product.
  const Value excess = is_centred ? Value() : zero_point_terms(*input, rows);
  const std::array operands{codes_of(*input, left), ops::move_axis(rows, 0, column_axis)};
  Value sums = left.graph().add(primitive, operands, {DType::F32, type.shape});
  if (excess) sums = ops::apply(ir::Op::Sub, sums, excess);
  return scaled_sums(sums, *input, *weight, column_axis, type.dtype);
}

}  // namespace snugrt::cuda
