#include "cpu/emit/quantized.h"

#include <algorithm>

#include "compiler/dequantized.h"
#include "compiler/origins.h"
#include "ops/elementwise.h"
#include "ops/quantize.h"
#include "ops/views.h"
#include "sym/shape.h"

namespace snugrt::cpu {
namespace {

using compiler::as_dequantized;
using compiler::depends_on_input;
using compiler::Dequantized;
using compiler::is_constant;
using ir::Scalar;
using ir::Value;
using ops::Index;
using ops::middle_of;
using ops::Point;
using sym::Expr;
using sym::Shape;

/// The codes less their zero points. For a kernel that takes elements `in_pairs`, an odd last axis gains a zero.
Value centred(ir::GraphBuilder& graph, const Dequantized& x, DType dtype, Shape shape,
              const std::function<Index(const Index&)>& source, bool in_pairs = true) {
  const Value exact = ops::map(graph, dtype, shape, [&](Point& point) {
    const Index index = source(point.at());
    return x.code.whole_at(point, index) - x.zero_point.whole_at(point, index);
  });
  if (!in_pairs || shape.back() % 2 == 0) return exact;
  shape.back() += 1;
  return ops::map(graph, dtype, shape, [&](Point& point) { return point.load_or(exact, point.at(), 0); });
}

/// What makes an operand's codes unsigned.
int shift_to_unsigned(const Dequantized& x) {
  const DType type = *x.code.code_type();
  return (1 << (bit_width(type) - 1)) - middle_of(type);
}

/// Whether the zero point is the least code, so that the unsigned codes are centred as they are.
bool is_centred(const Dequantized& x) { return x.zero_point.constant() == -shift_to_unsigned(x); }

/// Whether F32 holds every sum of this many products of bytes.
bool floats_hold_sums(const Expr& depth) { return *depth.constant() * 255 * 128 <= (1 << 24); }

/// Whether the depthwise kernel can read the input as U8. It pads with zeros, and sums in F32.
bool is_depthwise_of_bytes(const ir::Conv* conv, const Dequantized& input, const Shape& window) {
  return conv != nullptr && conv->groups > 1 && window[0] == conv->groups && window.back() == 1 && is_centred(input) &&
         floats_hold_sums(sym::product(std::span(window).subspan(1)));
}

/// Whether the kernel should read the codes as U8, zero point and all: that takes half the memory of centred I16, and
/// may multiply faster. `window` is the weight's shape.
bool takes_bytes(const ir::Conv* conv, const Dequantized& input, const Shape& shape, const Shape& window, bool exact) {
  if (is_depthwise_of_bytes(conv, input, window)) return true;
  if (shape.back() % 4 != 0) return false;
  if (conv != nullptr) {
    // Padding is zero. Winograd's method reads I16, and is faster still unless few tiles share each filter's transform.
    constexpr std::int64_t kMinWinogradPixels = 100;
    const Expr pixels = sym::product(std::span(shape).subspan(1, shape.size() - 2));
    const bool suits_winograd = window.size() == 4 && window[1] == 3 && window[2] == 3 && window[3] % 32 == 0 &&
                                conv->groups == 1 && std::ranges::count(conv->window.strides, 1) == 2 &&
                                pixels.range().max >= kMinWinogradPixels;
    return is_centred(input) && window.back() % 4 == 0 && !suits_winograd;
  }
  const Index index = sym::loop_variables(shape);
  return is_centred(input) || ((floats_hold_sums(window[0]) || !exact) && !input.zero_point.depends_on(index, 0) &&
                               !input.zero_point.depends_on(index, 1));
}

/// The sums of the products of both operands' centred codes. A MatMul counts as a Conv with one tap, whose channels
/// are sure to be contiguous.
Value sums_of_codes(const ir::Conv* conv, const Dequantized& input, const Dequantized& weight, Value left, Value right,
                    const Shape& shape, bool exact) {
  ir::GraphBuilder& graph = left.graph();
  const bool bytes = takes_bytes(conv, input, left.shape(), right.shape(), exact);
  const int shift = shift_to_unsigned(input);
  const auto image = [&](const Shape& pixels, const std::function<Index(const Index&)>& source) {
    if (!bytes) return centred(graph, input, DType::I16, pixels, source);
    return ops::map(graph, DType::U8, pixels,
                    [&](Point& point) { return input.code.whole_at(point, source(point.at())) + shift; });
  };
  if (conv != nullptr) {
    const auto same = [](const Index& at) { return at; };
    const bool in_pairs = !is_depthwise_of_bytes(conv, input, right.shape());
    const Value operands[] = {image(left.shape(), same),
                              centred(graph, weight, DType::I8, right.shape(), same, in_pairs)};
    return graph.add(*conv, operands, {DType::F32, shape});
  }

  const Expr& depth = right.dim(0);
  const Value operands[] = {
      image({1, left.dim(0), depth}, [](const Index& at) { return Index{at[1], at[2]}; }),
      centred(graph, weight, DType::I8, {right.dim(1), 1, depth}, [](const Index& at) { return Index{at[2], at[0]}; })};
  const Value sums =
      ops::reshape(graph.add(ir::Conv{{{1}, {1}, {0}}}, operands, {DType::F32, {1, shape[0], shape[1]}}), shape);
  if (!bytes || is_centred(input)) return sums;
  const Value columns = ops::map_reduce(graph, DType::I32, {shape[1]}, ir::Op::Add, {depth}, [&](Point& point) {
    const Index index{point.inner()[0], point.at()[0]};
    return weight.code.whole_at(point, index) - weight.zero_point.whole_at(point, index);
  });
  return ops::map(graph, DType::F32, shape, [&](Point& point) {
    const Scalar zero = input.zero_point.at(point, {0, 0}) + shift;
    return point.load(sums, point.at()) - zero * convert(point.load(columns, {point.at()[1]}), DType::F32);
  });
}

std::optional<Value> integer_product(const ir::Conv* conv, Value left, Value right, const Dequantized& weight,
                                     const ir::TensorType& type) {
  const std::optional<Dequantized> input = as_dequantized(left);
  const int column_axis = conv != nullptr ? 0 : 1;
  if (!input || !scales_factor_out(*input, weight, left, right, column_axis)) return std::nullopt;
  const bool has_odd_groups = conv != nullptr && conv->groups > 1 && right.dim(-1) % 2 != 0;
  if (has_odd_groups && !is_depthwise_of_bytes(conv, *input, right.shape())) return std::nullopt;
  const bool exact = input->scale.constant() == 1 && weight.scale.constant() == 1;
  const Value sums = sums_of_codes(conv, *input, weight, left, right, type.shape, exact);
  return exact ? ops::convert(sums, type.dtype) : scaled_sums(sums, *input, weight, column_axis, type.dtype);
}

/// The longest stretch of the depth over which the scales and zero points stay the same.
std::optional<std::int64_t> block_depth(const Dequantized& weight, std::int64_t depth, const Expr& columns) {
  for (std::int64_t length = BlockFormat::kMaxDepth; BlockFormat::allows_depth(length); length /= 2) {
    if (depth % length != 0) continue;
    const Index at = sym::loop_variables({depth / length, length, columns});
    const Index index{at[0] * length + at[1], at[2]};
    if (!weight.scale.depends_on(index, 1) && !weight.zero_point.depends_on(index, 1)) return length;
  }
  return std::nullopt;
}

std::optional<Value> block_product(Value left, Value right, const Dequantized& weight, const ir::TensorType& type) {
  const std::int64_t depth = *right.dim(0).constant();
  const std::optional<std::int64_t> length = block_depth(weight, depth, right.dim(1));
  const DType code_type = *weight.code.code_type();
  if (!length || bit_width(code_type) < 4) return std::nullopt;
  const int bits = bit_width(code_type);
  const int shift = shift_to_unsigned(weight);
  const auto words = [&](std::int64_t count,
                         const std::function<Scalar(Point&, const Expr& first, const Expr& column)>& word) {
    return ops::map(left.graph(), DType::I32, {depth / *length, count, right.dim(1)}, [&](Point& point) {
      return word(point, point.at()[0] * *length + point.at()[1] * (32 / bits), point.at()[2]);
    });
  };

  std::vector<Value> parts{words(1, [&](Point& point, const Expr& first, const Expr& column) {
    return point.bitcast(weight.scale.at(point, {first, column}), DType::I32);
  })};
  if (!is_symmetric(weight)) {
    parts.push_back(words(1, [&](Point& point, const Expr& first, const Expr& column) {
      return point.bitcast(weight.zero_point.at(point, {first, column}) + shift, DType::I32);
    }));
  }
  parts.push_back(words(*length * bits / 32, [&](Point& point, const Expr& first, const Expr& column) {
    Scalar word = 0;
    for (int i = 0; i < 32 / bits; ++i) {
      word = word | ((weight.code.whole_at(point, {first + i, column}) + shift) << (i * bits));
    }
    return word;
  }));
  const Value operands[] = {ops::reshape(left, {1, left.dim(0), left.dim(1)}), ops::concat(parts, 1)};
  return ops::reshape(left.graph().add(ir::MatMul{}, operands, {type.dtype, {1, type.shape[0], type.shape[1]}}),
                      type.shape);
}

}  // namespace

std::optional<Value> quantized_product(const ir::Primitive& primitive, std::span<const Value> inputs,
                                       const ir::TensorType& type) {
  const auto* conv = std::get_if<ir::Conv>(&primitive);
  if (conv == nullptr && (!std::holds_alternative<ir::MatMul>(primitive) || type.rank() != 2)) return std::nullopt;
  const Value left = inputs[0];
  const Value right = inputs[1];
  if (!is_constant(right) || right.size() == 0) return std::nullopt;
  const std::optional<Dequantized> weight = as_dequantized(right);
  if (!weight || !depends_on_input(left)) return std::nullopt;
  if (const std::optional<Value> product = integer_product(conv, left, right, *weight, type)) return product;
  return conv == nullptr ? block_product(left, right, *weight, type) : std::nullopt;
}

BlockFormat block_format(std::int64_t depth, std::int64_t blocks, std::int64_t words) {
  const auto length = static_cast<std::int32_t>(depth / blocks);
  const std::int32_t bits = words > length / 4 ? 8 : 4;
  return {length, bits, static_cast<std::int32_t>(words) - length * bits / 32};
}

}  // namespace snugrt::cpu
