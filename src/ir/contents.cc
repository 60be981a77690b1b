#include "ir/contents.h"

#include <bit>
#include <cmath>

#include "sym/shape.h"
#include "sym/transform.h"

namespace snugrt::ir {
namespace {

// Exporters scale sizes in floats: floor(float(height) * 0.5). While a float is a small multiple of a power of two
// that arithmetic is exact, so it can stay symbolic.
struct Fraction {
  Expr numerator;
  std::int64_t denominator = 1;

  bool is_exact() const { return std::has_single_bit(static_cast<std::uint64_t>(denominator)); }
  Expr towards_zero() const { return sym::max(numerator, 0) / denominator - sym::max(-numerator, 0) / denominator; }
};

constexpr std::int64_t kMaxDenominator = 1 << 12;

std::optional<Fraction> to_fraction(double value) {
  for (std::int64_t denominator = 1; denominator <= kMaxDenominator && std::abs(value) < 1 << 20; denominator *= 2) {
    const double scaled = value * static_cast<double>(denominator);
    if (scaled == std::floor(scaled)) return Fraction{static_cast<std::int64_t>(scaled), denominator};
  }
  return std::nullopt;
}

std::optional<Fraction> combine(Op op, const Fraction& a, const Fraction& b) {
  if (op == Op::Floor) return Fraction{a.numerator / a.denominator};
  if (op == Op::Ceil) return Fraction{sym::ceil_div(a.numerator, a.denominator)};
  if (op == Op::Trunc) return Fraction{a.towards_zero()};
  const std::int64_t denominator = a.denominator * b.denominator;
  // A quotient plus a small whole number still rounds to the same side of each integer.
  const bool shifts = (op == Op::Add || op == Op::Sub) && b.denominator == 1 && b.numerator.is_constant();
  if ((!a.is_exact() && !shifts) || !b.is_exact() || denominator > kMaxDenominator) return std::nullopt;
  if (op == Op::Add) return Fraction{a.numerator * b.denominator + b.numerator * a.denominator, denominator};
  if (op == Op::Sub) return Fraction{a.numerator * b.denominator - b.numerator * a.denominator, denominator};
  if (op == Op::Min || op == Op::Max) {
    const auto extreme = op == Op::Min ? sym::min : sym::max;
    return Fraction{extreme(a.numerator * b.denominator, b.numerator * a.denominator), denominator};
  }
  if (op == Op::Mul && (a.numerator.is_constant() || b.numerator.is_constant())) {
    return Fraction{a.numerator * b.numerator, denominator};
  }
  const std::int64_t divisor = b.numerator.constant().value_or(0);
  if (op != Op::Div || divisor <= 0 || divisor > kMaxDenominator) return std::nullopt;
  return Fraction{a.numerator * b.denominator, a.denominator * divisor};
}

std::optional<Fraction> to_fraction(BodyBuilder& builder, Reg reg, int depth_left = 8) {
  if (const std::optional<Expr> index = builder.as_index({builder, reg})) return Fraction{*index};
  const Instruction& instruction = builder[reg];
  if (instruction.code == Code::Constant) {
    return is_float(instruction.type) ? to_fraction(instruction.number.real()) : std::nullopt;
  }
  const bool converts =
      instruction.code == Code::Convert && instruction.type != DType::Bool && instruction.type != DType::U64;
  const bool computes = instruction.code == Code::Apply && is_float(instruction.type);
  if (depth_left == 0 || (!converts && !computes)) return std::nullopt;
  std::optional<Fraction> a = to_fraction(builder, instruction.args[0], depth_left - 1);
  if (!a) return std::nullopt;
  if (converts && !is_float(instruction.type)) return Fraction{a->towards_zero()};
  if (converts) return a->is_exact() ? a : std::nullopt;
  const std::optional<Fraction> b =
      instruction.args[1] < 0 ? Fraction{} : to_fraction(builder, instruction.args[1], depth_left - 1);
  return b ? combine(instruction.op, *a, *b) : std::nullopt;
}

std::optional<Known> to_known(const Scalar& value) {
  BodyBuilder& builder = value.builder();
  if (builder[value].code == Code::Constant) return Known{builder[value].number};
  const std::optional<Fraction> fraction = to_fraction(builder, value.reg());
  if (!fraction || sym::has_variables(fraction->numerator)) return std::nullopt;
  return Known{std::nullopt, fraction->numerator, fraction->denominator};
}

Contents evaluate_concat(const Shape& shape, int axis, std::span<const Contents* const> inputs) {
  const std::int64_t rows = sym::product(std::span(shape).first(axis)).offset();
  Contents result;
  for (std::int64_t row = 0; row < rows; ++row) {
    for (const Contents* input : inputs) {
      const std::int64_t length = std::ssize(*input) / rows;
      result.insert(result.end(), input->begin() + row * length, input->begin() + (row + 1) * length);
    }
  }
  return result;
}

}  // namespace

Contents read_contents(DType dtype, const Bytes& bytes) {
  Contents contents;
  for (std::size_t at = 0; at < bytes.size(); at += size_of(dtype))
    contents.push_back({load_number(bytes.data() + at, dtype)});
  return contents;
}

Scalar to_scalar(BodyBuilder& builder, const Known& element, DType dtype) {
  if (element.number) return builder.constant(*element.number, register_type(dtype));
  const Scalar numerator = builder.convert(builder.index(element.numerator), dtype);
  return element.denominator == 1 ? numerator : numerator / element.denominator;
}

std::optional<Contents> evaluate_node(const Graph& graph, const Node& node, const TensorType& type,
                                      std::span<const Contents* const> inputs, std::int64_t limit) {
  const auto* reduce = node.as<Reduce>();
  const Shape inner = reduce != nullptr ? reduce->extents : Shape();
  if (!sym::constants(type.shape) || !sym::constants(inner)) return std::nullopt;
  const std::int64_t count = sym::product(type.shape).offset();
  const std::int64_t terms = sym::product(inner).offset();
  if (count > limit || terms > limit || count * terms > limit) return std::nullopt;
  if (const auto* concat = node.as<Concat>())
    return count == 0 ? Contents() : evaluate_concat(type.shape, concat->axis, inputs);
  if (reduce == nullptr && node.as<Map>() == nullptr) return std::nullopt;

  const Body& body = reduce != nullptr ? reduce->body : node.as<Map>()->body;
  Contents result;
  for (std::int64_t position = 0; position < count; ++position) {
    BodyBuilder builder;
    const auto load = [&](Instruction& instruction) -> std::optional<Scalar> {
      if (instruction.code != Code::Load) return std::nullopt;
      const Contents& input = *inputs[instruction.slot];
      const auto at = sym::flatten(instruction.index, graph.types[node.inputs[instruction.slot]].shape).constant();
      if (!at) return std::nullopt;
      // Only a load whose guard fails is out of range.
      if (*at < 0 || *at >= std::ssize(input)) return builder.constant({}, instruction.type);
      return to_scalar(builder, input[*at], instruction.stored);
    };
    const DType register_dtype = register_type(type.dtype);
    std::optional<Scalar> total;
    for (std::int64_t term = 0; term < terms; ++term) {
      std::vector<Expr> at = sym::unflatten(position, type.shape);
      for (const Expr& index : sym::unflatten(term, inner)) at.push_back(index);
      const Scalar value = builder.splice(body, at, {}, load).value();
      total = total && reduce != nullptr ? apply(reduce->op, {*total, value}) : value;
    }
    if (!total && reduce != nullptr) total = builder.constant(identity(reduce->op, register_dtype), register_dtype);
    std::optional<Known> element = to_known(builder.narrow(total.value(), type.dtype));
    if (!element) return std::nullopt;
    result.push_back(std::move(*element));
  }
  return result;
}

}  // namespace snugrt::ir
