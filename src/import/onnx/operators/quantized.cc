// Quantised operators: the standard ones, and those that ONNX Runtime's quantiser writes.

#include <array>

#include "base/error.h"
#include "import/onnx/operators.h"
#include "import/onnx/operators/window.h"
#include "ops/activations.h"
#include "ops/arithmetic.h"
#include "ops/cast.h"
#include "ops/elementwise.h"
#include "ops/indexing.h"
#include "ops/quantize.h"
#include "ops/rearrange.h"
#include "ops/reduce.h"
#include "ops/values.h"
#include "ops/views.h"

namespace snugrt::onnx {
namespace {

using ops::operator*;

ops::Quantization read_quantization(Call& c) {
  return {c[1], c.optional(2), c.integer("axis", 1), c.integer("block_size", 0)};
}

Results quantize_linear(Call& c) {
  const DType dtype = c.dtype("output_dtype", c.optional(2) ? c[2].dtype() : DType::U8);
  const DType precision = c.dtype("precision", is_float(c[1].dtype()) ? c[1].dtype() : DType::F32);
  return ops::quantize(c[0], read_quantization(c), dtype, precision, c.flag("saturate", true));
}

Results dequantize_linear(Call& c) {
  const DType dtype = c.dtype("output_dtype", is_float(c[1].dtype()) ? c[1].dtype() : DType::F32);
  return ops::dequantize(c[0], read_quantization(c), dtype);
}

Results dynamic_quantize_linear(Call& c) {
  const ops::Quantization fitted = ops::fitted_quantization(c[0]);
  return {ops::quantize(c[0], fitted, DType::U8), fitted.scale, fitted.zero_point};
}

Value as_f32(Value x) { return ops::convert(x, DType::F32); }

/// Operand `first` with its scale and zero point, which follow it, as float32.
Value real_operand(Call& c, int first) {
  return ops::dequantize(c[first], {c[first + 1], c.optional(first + 2)}, DType::F32);
}

/// y, quantised by the scale at `first` and the zero point after it.
Value requantized(Call& c, Value y, int first, DType fallback) {
  const Value zero_point = c.optional(first + 1);
  return ops::quantize(y, {c[first], zero_point}, zero_point ? zero_point.dtype() : fallback);
}

/// A parameter of a product's left factor: a vector runs along its rows.
Value by_row(Value parameter) {
  return parameter && parameter.rank() == 1 && parameter.size() != 1 ? ops::unsqueeze(parameter, {1}) : parameter;
}

Value real_product(Value a, const ops::Quantization& of_a, Value b, const ops::Quantization& of_b, Value bias = {}) {
  return ops::quantized_matmul(a, {by_row(of_a.scale), by_row(of_a.zero_point)}, b, of_b, bias);
}

Value integer_conv(Call& c, Value x, Value x_zero_point, Value weight, Value weight_zero_point) {
  return ops::integer_conv(x, ops::along_axis(x_zero_point, x, 1), weight,
                           ops::along_axis(weight_zero_point, weight, 0), read_conv_options(c, x, weight));
}

Results qlinear_conv(Call& c) {
  const Value sums = integer_conv(c, c[0], c[2], c[3], c[5]);
  const Value biased = ops::plus_optional(sums, ops::along_axis(c.optional(8), sums, 1));
  return requantized(c, as_f32(biased) * ops::along_axis(c[1] * c[4], sums, 1), 6, c[0].dtype());
}

Results qlinear_matmul(Call& c) {
  if (is_minifloat(c[0].dtype()))
    return requantized(c, ops::matmul(real_operand(c, 0), real_operand(c, 3)), 6, c[0].dtype());
  return requantized(c, real_product(c[0], {c[1], c[2]}, c[3], {c[4], c[5]}), 6, c[0].dtype());
}

Results matmul_integer_to_float(Call& c) {
  const Value product = real_product(c[0], {c[2], c.optional(4)}, c[1], {c[3], c.optional(5)});
  return ops::plus_optional(ops::convert(product, c[2].dtype()), c.optional(6));
}

Results dynamic_quantize_matmul(Call& c) {
  return ops::plus_optional(ops::dynamically_quantized_matmul(c[0], c[1], {c[2], c.optional(3)}), c.optional(4));
}

Results qgemm(Call& c) {
  const auto factor = [&](int input, const char* name) {
    return c.flag(name) ? ops::transpose(c[input], {1, 0}) : c[input];
  };
  const Value product =
      real_product(factor(0, "transA"), {c[1], c[2]}, factor(3, "transB"), {c[4], c[5]}, c.optional(6));
  const Value y = ops::scaled(product, c.real("alpha", 1));
  return c.optional(7) ? requantized(c, y, 7, c[0].dtype()) : y;
}

Value qlinear_binary(Call& c, Op op) {
  return requantized(c, ops::apply(op, real_operand(c, 0), real_operand(c, 3)), 6, c[0].dtype());
}

Value qlinear_unary(Call& c, const std::function<Value(Value)>& function) {
  return requantized(c, function(real_operand(c, 0)), 3, c[0].dtype());
}

Results qlinear_leaky_relu(Call& c) {
  const auto leaky = [slope = c.real("alpha", 0.01)](const Scalar& x) { return ops::leaky_relu(x, slope); };
  return qlinear_unary(c, [&](Value x) { return ops::unary(x, leaky); });
}

Results qlinear_softmax(Call& c) {
  const bool flattens = c.integer("opset") < 13;
  const std::int64_t axis = c.integer("axis", -1);
  return qlinear_unary(c, [&](Value x) {
    return flattens ? ops::reshape(ops::softmax(ops::flatten_at(x, axis), 1), x.shape()) : ops::softmax(x, axis);
  });
}

Value qlinear_pool(Call& c, const std::function<Value(Value)>& pool) {
  if (!c.flag("channels_last")) return qlinear_unary(c, pool);
  return qlinear_unary(c, [&](Value x) { return ops::move_axis(pool(ops::move_axis(x, -1, 1)), 1, -1); });
}

Results qlinear_average_pool(Call& c) {
  return qlinear_pool(
      c, [&](Value x) { return ops::average_pool(x, read_pool_window(c, x), c.flag("count_include_pad")); });
}

Results qlinear_global_average_pool(Call& c) {
  return qlinear_pool(c, [](Value x) { return ops::mean(x, ops::axis_range(2, x.rank()), true); });
}

Results qlinear_concat(Call& c) {
  Values parts;
  for (int first = 2; first < c.input_count(); first += 3) parts.push_back(real_operand(c, first));
  return requantized(c, ops::concat(parts, c.integer("axis")), 0, c[2].dtype());
}

Results qlinear_where(Call& c) {
  return requantized(c, ops::where(c[0], real_operand(c, 1), real_operand(c, 4)), 7, c[1].dtype());
}

/// The first `count` elements of each row of `bits`-bit values packed into bytes.
Value unpacked(Value bytes, std::int64_t bits, const Expr& count) {
  check(bits == 2 || bits == 4 || bits == 8, "attribute 'bits' has the unsupported value {}", bits);
  check(bytes.dtype() == DType::U8, "packed values must be uint8, but are {}", name_of(bytes.dtype()));
  bytes.graph().require(sym::less_equal(count * bits, bytes.dim(-1) * 8), "there are too few packed values");
  return bits == 8 ? ops::narrow(bytes, -1, 0, count)
                   : ops::unpack_bits(bytes, bits == 4 ? DType::U4 : DType::U2, count);
}

/// The zero points of packed values; by default the middle of their range.
Value packed_zero_points(Value given, std::int64_t bits, const Shape& shape, GraphBuilder& graph) {
  if (!given) return ops::full(graph, DType::U8, {}, 1 << (bits - 1));
  if (given.dtype() != DType::U8) return ops::reshape(given, shape);
  return unpacked(ops::reshape(given, ops::with(shape, shape.size() - 1, -1)), bits, shape.back());
}

Results matmul_n_bits(Call& c) {
  const std::int64_t bits = c.integer("bits", 4);
  const std::int64_t block = c.positive("block_size");
  const std::int64_t rows = c.positive("N");
  const std::int64_t depth = c.positive("K");
  c.ignore("accuracy_level");  // It allows less accuracy than this gives.
  c.refuse_input(4, "g_idx");
  const Value stored = unpacked(ops::reshape(c[1], {rows, -1}), bits, depth);
  const Shape blocks{rows, sym::ceil_div(depth, block)};
  const Value zero_points = packed_zero_points(c.optional(3), bits, blocks, c.graph());
  const Value weight = ops::dequantize(stored, {ops::reshape(c[2], blocks), zero_points, 1, block}, c[0].dtype());
  return ops::plus_optional(ops::matmul(c[0], ops::transpose(weight, {1, 0})), c.optional(5));
}

/// What the codes of bitsandbytes' two 4-bit types stand for: FP4, then NF4.
constexpr std::array<std::array<float, 16>, 2> kCodeBooks{{
    {0, 1 / 192.0F, 2 / 3.0F, 1, 1 / 3.0F, 0.5F, 1 / 6.0F, 0.25F,  //
     -0.0F, -1 / 192.0F, -2 / 3.0F, -1, -1 / 3.0F, -0.5F, -1 / 6.0F, -0.25F},
    {-1, -0.6961928F, -0.52507305F, -0.39491749F, -0.28444138F, -0.18477343F, -0.091050036F, 0,  //
     0.0795803F, 0.1609302F, 0.2461123F, 0.33791524F, 0.44070983F, 0.562617F, 0.72295684F, 1},
}};

Results matmul_bnb4(Call& c) {
  c.ignore("training_mode");  // It only keeps the weight from being packed ahead.
  const std::int64_t type = c.integer("quant_type");
  check(type == 0 || type == 1, "attribute 'quant_type' has the unsupported value {}", type);
  const Value book = c.graph().literal(DType::F32, std::array<std::int64_t, 1>{16},
                                       Bytes::own(std::vector(kCodeBooks[type].begin(), kCodeBooks[type].end())));
  const std::int64_t block = c.positive("block_size");
  const Shape shape{c.positive("N"), c.positive("K")};
  const Value bytes = ops::reshape(c[1], {sym::ceil_div(shape[0] * shape[1], 2)});
  const Value scales = ops::reshape(c[2], {sym::ceil_div(shape[0] * shape[1], block)});
  const Value weight = ops::map(c.graph(), c[0].dtype(), shape, [&](ops::Point& point) {
    const Expr position = point.at()[0] * shape[1] + point.at()[1];
    const Scalar shift = convert(point.index(4 - position % 2 * 4), DType::I32);  // High bits first.
    const Scalar code = convert((point.load(bytes, {position / 2}) >> shift) & 15, DType::I64);
    return point.load(book, {point.clamped_index(code, 16)}) * point.load(scales, {position / block});
  });
  return ops::matmul(c[0], c.flag("transB", true) ? ops::transpose(weight, {1, 0}) : weight);
}

Results gather_block_quantized(Call& c) {
  const std::int64_t bits = c.integer("bits", 4);
  ops::Quantization quantization{c[2], c.optional(3), c.integer("quantize_axis", 1), c.positive("block_size", 128)};
  Value stored = c[0];
  if (stored.dtype() == DType::U8) {
    stored = unpacked(stored, bits, stored.dim(-1) * 8 / bits);
    quantization.zero_point = packed_zero_points(c.optional(3), bits, c[2].shape(), c.graph());
  }
  return ops::gather(ops::dequantize(stored, quantization, c[2].dtype()), c[1], c.integer("gather_axis", 0));
}

}  // namespace

Operators quantized_operators() {
  return {
      {"ConvInteger", SNUGRT_BUILD(integer_conv(c, c[0], c.optional(2), c[1], c.optional(3)))},
      {"DequantizeLinear", dequantize_linear},
      {"DynamicQuantizeLinear", dynamic_quantize_linear},
      {"MatMulInteger", SNUGRT_BUILD(ops::integer_matmul(c[0], by_row(c.optional(2)), c[1], c.optional(3)))},
      {"QLinearConv", qlinear_conv},
      {"QLinearMatMul", qlinear_matmul},
      {"QuantizeLinear", quantize_linear},
      {"DequantizeLinear", dequantize_linear, kMicrosoft},
      {"DynamicQuantizeMatMul", dynamic_quantize_matmul, kMicrosoft},
      {"GatherBlockQuantized", gather_block_quantized, kMicrosoft},
      {"MatMulBnb4", matmul_bnb4, kMicrosoft},
      {"MatMulIntegerToFloat", matmul_integer_to_float, kMicrosoft},
      {"MatMulNBits", matmul_n_bits, kMicrosoft},
      {"QGemm", qgemm, kMicrosoft},
      {"QLinearAdd", SNUGRT_BUILD(qlinear_binary(c, Op::Add)), kMicrosoft},
      {"QLinearAveragePool", qlinear_average_pool, kMicrosoft},
      {"QLinearConcat", qlinear_concat, kMicrosoft},
      {"QLinearGlobalAveragePool", qlinear_global_average_pool, kMicrosoft},
      {"QLinearLeakyRelu", qlinear_leaky_relu, kMicrosoft},
      {"QLinearMul", SNUGRT_BUILD(qlinear_binary(c, Op::Mul)), kMicrosoft},
      {"QLinearSigmoid", SNUGRT_BUILD(qlinear_unary(c, [](Value x) { return ops::apply(Op::Sigmoid, x); })),
       kMicrosoft},
      {"QLinearSoftmax", qlinear_softmax, kMicrosoft},
      {"QLinearWhere", qlinear_where, kMicrosoft},
      {"QuantizeLinear", quantize_linear, kMicrosoft},
  };
}

}  // namespace snugrt::onnx
