#include "ops/definitions.h"

#include <array>

#include "base/error.h"
#include "ops/arithmetic.h"
#include "ops/cast.h"
#include "ops/elementwise.h"
#include "ops/norms.h"
#include "ops/products.h"
#include "ops/reduce.h"
#include "ops/views.h"

namespace snugrt::ops {
namespace {

Value define_matmul(Value a, Value b, const ir::TensorType& type) {
  return map_reduce(a.graph(), type.dtype, type.shape, Op::Add, {a.dim(-1)}, [&](Point& point) {
    Index left = point.at();
    Index right = point.at();
    left.back() = right[right.size() - 2] = point.inner()[0];
    return point.load(a, left) * point.load(b, right);
  });
}

Value define_conv(const ir::Conv& conv, Value input, Value weight, const ir::TensorType& type) {
  const Shape inner(weight.shape().begin() + 1, weight.shape().end());
  return map_reduce(input.graph(), type.dtype, type.shape, Op::Add, inner, [&](Point& point) {
    const Expr& filter = point.at().back();
    Index pixel{point.at()[0]};
    for (std::size_t axis = 0; axis + 1 < inner.size(); ++axis) {
      pixel.push_back(point.at()[axis + 1] * conv.window.strides[axis] +
                      point.inner()[axis] * conv.window.dilations[axis] - conv.window.pads_before[axis]);
    }
    pixel.push_back(filter / (weight.dim(0) / conv.groups) * weight.dim(-1) + point.inner().back());
    Index tap{filter};
    tap.insert(tap.end(), point.inner().begin(), point.inner().end());
    return point.load_or(input, pixel, 0) * point.load(weight, tap);
  });
}

Scalar is_in_pool(const Scalar& row, Value pool) {
  return (row >= 0) & (convert(row, DType::I64) < row.builder().index(pool.dim(2)));
}

// The dense [B, H, T, D] that a table of rows stands for. Absent keys read nothing: their rows may have no memory.
Value gather_pages(Value pool, Value table) {
  return map(pool.graph(), pool.dtype(), {table.dim(0), pool.dim(1), table.dim(1), pool.dim(3)}, [&](Point& point) {
    const Index& at = point.at();
    const Scalar row = point.load(table, {at[0], at[2]});
    const Expr shifted = point.clamped_index(row + 1, pool.dim(2) + 2) - 1;
    return point.load_or(pool, {0, at[1], shifted, at[3]}, 0);
  });
}

Value define_attention(const ir::Attention& attention, std::span<const Value> inputs, const ir::TensorType& type) {
  const Value q = inputs[0];
  const DType wide = ir::register_type(q.dtype());
  const bool paged = attention.table == ir::KeyTable::Rows;
  const auto for_each_head = [&](Value x) {
    if (paged) return gather_pages(convert(x, wide), inputs[3]);
    return reindex(convert(x, wide), {x.dim(0), q.dim(1), x.dim(2), x.dim(3)},
                   [&](const Index& at) { return Index{at[0], at[1] / (q.dim(1) / x.dim(1)), at[2], at[3]}; });
  };
  const Value products = matmul(convert(q, wide), transpose(for_each_head(inputs[1]), {0, 1, 3, 2}));
  const Value scores = map(q.graph(), wide, products.shape(), [&](Point& point) {
    const auto operand = [&](ir::Instruction& step) -> std::optional<Scalar> {
      if (step.code == ir::Code::Accumulator) return point.convert(point.load(products, point.at()), DType::F32);
      if (step.code == ir::Code::Load) return point.load(inputs[step.slot], step.index, step.guards);
      return std::nullopt;
    };
    const Scalar score = point.splice(attention.score, point.at(), {}, operand).value();
    const Index& at = point.at();
    const Scalar takes_part = paged ? is_in_pool(point.load(inputs[3], {at[0], at[3]}), inputs[1])
                                    : point.index(at[3]) < point.index(attention.key_end);
    return select(takes_part, score, -kInfinity);
  });
  const Value weights = attention.zero_empty_rows ? safe_softmax(scores, -1) : softmax(scores, -1);
  return convert(matmul(weights, for_each_head(inputs[2])), type.dtype);
}

}  // namespace

Value definition(const ir::Primitive& primitive, std::span<const Value> inputs, const ir::TensorType& type) {
  if (const auto* conv = std::get_if<ir::Conv>(&primitive)) return define_conv(*conv, inputs[0], inputs[1], type);
  if (const auto* attention = std::get_if<ir::Attention>(&primitive)) return define_attention(*attention, inputs, type);
  invariant(std::holds_alternative<ir::MatMul>(primitive), "this primitive has no definition in others");
  return define_matmul(inputs[0], inputs[1], type);
}

Value widened_fp8_product(std::span<const Value> inputs, const ir::TensorType& type) {
  const std::array operands{cast(inputs[0], DType::BF16), cast(inputs[1], DType::BF16)};
  return inputs[0].graph().add(ir::MatMul{}, operands, type);
}

}  // namespace snugrt::ops
