#include "cpu/emit/quantized.h"

#include <algorithm>
#include <unordered_set>

#include "compiler/graph_index.h"
#include "cpu/emit/dequantized.h"
#include "ops/elementwise.h"
#include "ops/views.h"
#include "sym/shape.h"
#include "sym/transform.h"

namespace snugrt::cpu {
namespace {

using ir::Scalar;
using ir::Value;
using ops::Index;
using ops::Point;
using sym::Expr;
using sym::Shape;

bool has_symbols(const ir::Node& node) {
  const ir::Body* body = compiler::body_of(node);
  const auto is_symbolic = [](const Expr& e) {
    return sym::has_kind(e, sym::AtomKind::Size) || sym::has_kind(e, sym::AtomKind::Integer);
  };
  return body != nullptr && std::ranges::any_of(body->instructions, [&](const ir::Instruction& step) {
           return std::ranges::any_of(step.index, is_symbolic) || std::ranges::any_of(step.guards, is_symbolic);
         });
}

/// Whether a few Maps and Concats make it from weights and literals.
bool is_constant(Value value) {
  constexpr std::size_t kMaxNodes = 64;
  std::unordered_set<ir::ValueId> seen{value.id()};
  for (std::vector<Value> pending{value}; !pending.empty();) {
    const ir::Node* node = value.graph().producer(pending.back());
    if (node == nullptr || seen.size() > kMaxNodes || !sym::constants(pending.back().shape()) || has_symbols(*node))
      return false;
    if (!node->as<ir::Weight>() && !node->as<ir::Literal>() && !node->as<ir::Map>() && !node->as<ir::Concat>())
      return false;
    pending.pop_back();
    for (const ir::ValueId input : node->inputs) {
      if (seen.insert(input).second) pending.emplace_back(value.graph(), input);
    }
  }
  return true;
}

/// A product of constants is folded, and a recipe has no constants of its own to repack.
bool depends_on_input(Value value) {
  std::unordered_set<ir::ValueId> seen;
  for (std::vector<ir::ValueId> pending{value.id()}; !pending.empty();) {
    const Value next(value.graph(), pending.back());
    const ir::Node* node = value.graph().producer(next);
    if (node == nullptr || !node->blocks.empty() || !sym::constants(next.shape())) return true;
    pending.pop_back();
    std::ranges::copy_if(node->inputs, std::back_inserter(pending),
                         [&](ir::ValueId input) { return seen.insert(input).second; });
  }
  return false;
}

/// The code that stands for zero in a symmetric quantisation.
int middle_of(DType type) { return is_signed_integer(type) ? 0 : 1 << (bit_width(type) - 1); }

bool is_symmetric(const Dequantized& x) { return x.zero_point.constant() == middle_of(*x.code.code_type()); }

/// Whether the scale is the same along every axis but `except`.
bool scale_is_uniform(const Dequantized& x, const Shape& shape, int except) {
  const Index index = sym::loop_variables(shape);
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (axis != except && x.scale.depends_on(index, axis)) return false;
  }
  return true;
}

/// The codes less their zero points. An odd last axis gains a zero, since the kernel takes elements in pairs.
Value centred(ir::GraphBuilder& graph, const Dequantized& x, DType dtype, Shape shape,
              const std::function<Index(const Index&)>& source) {
  const Value exact = ops::map(graph, dtype, shape, [&](Point& point) {
    const Index index = source(point.at());
    return x.code.whole_at(point, index) - x.zero_point.whole_at(point, index);
  });
  if (shape.back() % 2 == 0) return exact;
  shape.back() += 1;
  return ops::map(graph, dtype, shape, [&](Point& point) { return point.load_or(exact, point.at(), 0); });
}

/// A MatMul counts as a Conv with one tap, whose channels are sure to be contiguous.
std::optional<Value> integer_product(const ir::Conv* conv, Value left, Value right, const Dequantized& weight,
                                     const ir::TensorType& type) {
  const std::optional<Dequantized> input = as_dequantized(left);
  const int column_axis = conv != nullptr ? 0 : 1;
  if (!input || !is_symmetric(weight) || !scale_is_uniform(*input, left.shape(), -1) ||
      !scale_is_uniform(weight, right.shape(), column_axis) ||
      (conv != nullptr && conv->groups > 1 && right.dim(-1) % 2 != 0)) {
    return std::nullopt;
  }
  ir::GraphBuilder& graph = left.graph();
  Value sums;
  if (conv != nullptr) {
    const auto same = [](const Index& at) { return at; };
    const Value operands[] = {centred(graph, *input, DType::I16, left.shape(), same),
                              centred(graph, weight, DType::I8, right.shape(), same)};
    sums = graph.add(*conv, operands, {DType::F32, type.shape});
  } else {
    const Value operands[] = {centred(graph, *input, DType::I16, {1, left.dim(0), right.dim(0)},
                                      [](const Index& at) { return Index{at[1], at[2]}; }),
                              centred(graph, weight, DType::I8, {right.dim(1), 1, right.dim(0)},
                                      [](const Index& at) { return Index{at[2], at[0]}; })};
    sums = ops::reshape(graph.add(ir::Conv{{{1}, {1}, {0}}}, operands, {DType::F32, {1, left.dim(0), right.dim(1)}}),
                        type.shape);
  }
  const Value scales = ops::map(graph, DType::F32, {type.shape.back()}, [&](Point& point) {
    Index column(right.rank(), 0);
    column[column_axis] = point.at()[0];
    return input->scale.at(point, Index(left.rank(), 0)) * weight.scale.at(point, column);
  });
  if (input->scale.constant() == 1 && weight.scale.constant() == 1) return ops::convert(sums, type.dtype);
  return ops::elementwise(type.dtype, {sums, scales}, [](ops::Scalars x) { return x[0] * x[1]; });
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
  const int shift = (1 << (bits - 1)) - middle_of(code_type);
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
