#include "ir/simplify.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "sym/length.h"
#include "sym/transform.h"

namespace snugrt::ir {
namespace {

// Arithmetic on longer operands is left to the run, or each node of a chain would cost more than the last.
bool is_short(const Expr& e) {
  constexpr int kMaxAtoms = 256;
  return !sym::is_longer_than(e, kMaxAtoms);
}

// Index expressions do not wrap, so only operands that are far from overflow may become one.
bool is_modest(const Expr& e) {
  constexpr std::int64_t kLimit = std::int64_t{1} << 31;
  const auto modest = [](std::int64_t value) { return value >= -kLimit && value <= kLimit; };
  return modest(e.offset()) && e.terms().size() <= 16 &&
         std::all_of(e.terms().begin(), e.terms().end(),
                     [&](const sym::Term& term) { return modest(term.coefficient) && term.factors.size() <= 6; });
}

std::optional<Expr> index_arithmetic(Op op, const Expr& a, const Expr& b) {
  if (op == Op::Min) return sym::min(a, b);
  if (op == Op::Max) return sym::max(a, b);
  if (!is_modest(a) || !is_modest(b)) return std::nullopt;
  switch (op) {
    case Op::Neg: return -a;
    case Op::Abs: return sym::max(a, -a);
    case Op::Add: return a + b;
    case Op::Sub: return a - b;
    case Op::Mul: return a * b;
    case Op::Div:
    case Op::Rem: break;
    default: return std::nullopt;
  }
  if (!sym::proves_non_negative(b)) return std::nullopt;
  if (sym::proves_non_negative(a)) return op == Op::Div ? a / b : a % b;
  if (sym::has_variables(a) || b.range().min < 1) return std::nullopt;
  const Expr towards_zero = sym::max(a, 0) / b - sym::max(-a, 0) / b;
  return op == Op::Div ? towards_zero : a - towards_zero * b;
}

std::optional<Expr> index_condition(Op op, bool of_bools, const Expr& a, const Expr& b) {
  const bool decided_by_range = a.range().max < b.range().min || b.range().max < a.range().min;
  if (!decided_by_range && (!is_modest(a) || !is_modest(b))) return std::nullopt;
  switch (op) {
    case Op::Equal: return sym::equal(a, b);
    case Op::NotEqual: return 1 - sym::equal(a, b);
    case Op::Less: return sym::less(a, b);
    case Op::LessEqual: return 1 - sym::less(b, a);
    default: break;
  }
  if (!of_bools) return std::nullopt;
  if (op == Op::Not) return 1 - a;
  if (op == Op::And) return sym::min(a, b);
  return op == Op::Or ? std::optional(sym::max(a, b)) : std::nullopt;
}

// Integer work that depends on no data moves into one index expression, where it simplifies and hoists.
std::optional<Scalar> as_index_instruction(BodyBuilder& builder, const Instruction& instruction) {
  std::array<Expr, 3> operands;
  for (int position = 0; position < info(instruction.op).arity; ++position) {
    const std::optional<Expr> operand = builder.as_index({builder, instruction.args[position]});
    if (!operand || !is_short(*operand)) return std::nullopt;
    operands[position] = *operand;
  }
  const auto& [a, b, condition] = operands;
  std::optional<Expr> result;
  if (instruction.op == Op::Select) {
    if (is_modest(a) && is_modest(b) && is_modest(condition)) result = sym::select(condition, a, b);
  } else if (instruction.type == DType::Bool) {
    result = index_condition(instruction.op, builder[instruction.args[0]].type == DType::Bool, a, b);
    // A comparison that varies is cheaper as it stands.
    if (result && sym::has_variables(*result)) return std::nullopt;
  } else {
    result = index_arithmetic(instruction.op, a, b);
  }
  if (!result) return std::nullopt;
  return builder.convert(builder.index(*result), instruction.type);
}

std::optional<Scalar> by_identity(BodyBuilder& builder, const Instruction& instruction) {
  const Scalar a(builder, instruction.args[0]);
  const Scalar b(builder, instruction.args[1]);
  const bool real = is_float(instruction.type);
  const auto is = [&](const Scalar& x, double value) {
    const Instruction& source = builder[x];
    return source.code == Code::Constant && source.number == convert(Number::of_real(value), DType::F64, source.type);
  };
  switch (instruction.op) {
    case Op::Select: {
      const Instruction& condition = builder[instruction.args[2]];
      if (condition.code == Code::Constant) return condition.number.integer() != 0 ? a : b;
      return a.reg() == b.reg() ? std::optional(a) : std::nullopt;
    }
    // Like ONNX Runtime, this lets a negative zero keep its sign.
    case Op::Add: return is(a, 0) ? b : is(b, 0) ? std::optional(a) : std::nullopt;
    case Op::Sub: return is(b, 0) ? std::optional(a) : std::nullopt;
    case Op::Mul: return is(a, 1) ? b : is(b, 1) ? std::optional(a) : std::nullopt;
    case Op::Div: {
      int exponent = 0;
      const double divisor = builder[b].number.real();
      const bool exact = real && builder[b].code == Code::Constant && std::frexp(divisor, &exponent) == 0.5;
      if (exact && std::abs(exponent) < 64) return a * (1 / divisor);
      return is(b, 1) ? std::optional(a) : std::nullopt;
    }
    case Op::Pow:
      if (is(b, 1)) return a;
      if (is(b, 2)) return a * a;
      if (is(b, 3)) return a * a * a;
      return is(b, 0.5) ? std::optional(sqrt(a)) : std::nullopt;
    case Op::And:
    case Op::Or: {
      if (instruction.type != DType::Bool) return std::nullopt;
      const double neutral = instruction.op == Op::And ? 1 : 0;
      if (is(a, neutral) || is(b, 1 - neutral)) return b;
      return is(b, neutral) || is(a, 1 - neutral) ? std::optional(a) : std::nullopt;
    }
    default: return std::nullopt;
  }
}

std::optional<Scalar> simplify_apply(BodyBuilder& builder, const Instruction& instruction) {
  std::vector<Number> numbers;
  const int arity = info(instruction.op).arity;
  for (int position = 0; position < arity; ++position) {
    const Instruction& operand = builder[instruction.args[position]];
    if (operand.code == Code::Constant) numbers.push_back(operand.number);
  }
  if (numbers.size() == arity) {
    return builder.constant(fold(instruction.op, builder[instruction.args[0]].type, numbers), instruction.type);
  }
  if (std::optional<Scalar> same = by_identity(builder, instruction)) return same;
  return as_index_instruction(builder, instruction);
}

Number bitcast(Number value, DType from, DType to) {
  std::array<std::byte, 8> cell{};
  store_number(cell.data(), from, value);
  return load_number(cell.data(), to);
}

std::optional<Scalar> simplify_conversion(BodyBuilder& builder, const Instruction& instruction) {
  const Scalar operand(builder, instruction.args[0]);
  const Instruction source = builder[operand];
  if (source.code == Code::Constant) {
    const Number number = instruction.code == Code::Convert  ? convert(source.number, source.type, instruction.type)
                          : instruction.code == Code::Narrow ? narrow(source.number, instruction.stored)
                                                             : bitcast(source.number, source.type, instruction.type);
    return builder.constant(number, instruction.type);
  }
  if (instruction.code == Code::Narrow) {
    const bool already =
        (source.code == Code::Load || source.code == Code::Narrow) && source.stored == instruction.stored;
    return already || instruction.stored == source.type ? std::optional(operand) : std::nullopt;
  }
  if (source.type == instruction.type) return operand;
  if (instruction.code == Code::Convert && instruction.type == DType::I64) {
    if (const std::optional<Expr> index = builder.as_index(operand)) return builder.index(*index);
  }
  return std::nullopt;
}

std::optional<Scalar> simplify_bound(BodyBuilder& builder, const Instruction& instruction) {
  const std::optional<Expr> value = builder.as_index({builder, instruction.args[0]});
  if (!value || !is_modest(*value)) return std::nullopt;
  const Expr& extent = instruction.index[0];
  if (sym::proves_non_negative(*value) && sym::proves_less(*value, extent)) return builder.index(*value);
  if (instruction.slot < 0) return builder.index(sym::max(sym::min(*value, extent - 1), 0));
  return std::nullopt;
}

}  // namespace

std::optional<Scalar> simplify(BodyBuilder& builder, const Instruction& instruction) {
  const auto fails = [](const Expr& guard) { return sym::proves_less(guard, 0); };
  if (std::any_of(instruction.guards.begin(), instruction.guards.end(), fails)) {
    return builder.constant({}, instruction.type);
  }
  switch (instruction.code) {
    case Code::Index:
      if (!instruction.index[0].is_constant()) return std::nullopt;
      return builder.constant(Number::of_integer(instruction.index[0].offset()), DType::I64);
    case Code::Apply: return simplify_apply(builder, instruction);
    case Code::Convert:
    case Code::Bitcast:
    case Code::Narrow: return simplify_conversion(builder, instruction);
    case Code::Bound: return simplify_bound(builder, instruction);
    default: return std::nullopt;
  }
}

}  // namespace snugrt::ir
