#include "cuda/emit/spelling.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cctype>
#include <cmath>

#include "base/error.h"

namespace snugrt::cuda {
namespace {

using ir::Code;
using ir::Op;

std::string_view better_float_spelling(Op op, Accuracy accuracy) {
  if (op == Op::Min) return "snug::min_or_nan(a, b)";
  if (op == Op::Max) return "snug::max_or_nan(a, b)";
  if (op == Op::Mul && accuracy == Accuracy::Exact) return "__fmul_rn(a, b)";
  if (accuracy != Accuracy::Rough) return {};
  switch (op) {
    case Op::Div: return "snug::rough::divide(a, b)";
    case Op::Sqrt: return "snug::rough::sqrt(a)";
    case Op::Rsqrt: return "rsqrtf(a)";
    case Op::Exp: return "snug::rough::exp(a)";
    case Op::Erf: return "snug::rough::erf(a)";
    case Op::Sigmoid: return "snug::rough::sigmoid(a)";
    case Op::Tanh: return "snug::rough::tanh(a)";
    default: return {};
  }
}

/// What `instruction`, whose own result needs `own`, asks of its operands.
Accuracy asked_of_operands(const ir::Instruction& instruction, Accuracy own) {
  switch (instruction.code) {
    case Code::Store:
    case Code::Narrow:
      return is_half(instruction.stored) || rounds_to_e4m3(instruction) ? Accuracy::Rough
                                                                        : std::max(own, Accuracy::Normal);
    case Code::Convert: return is_float(instruction.type) ? own : Accuracy::Exact;
    case Code::Bitcast: return Accuracy::Exact;
    case Code::Apply:
      if ((instruction.op >= Op::Floor && instruction.op <= Op::Trunc) || instruction.op == Op::Rem)
        return Accuracy::Exact;
      return ir::info(instruction.op).returns_bool ? std::max(own, Accuracy::Normal) : own;
    default: return own;
  }
}

bool is_word_character(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_'; }

}  // namespace

bool rounds_to_e4m3(const ir::Instruction& store) {
  return store.stored == DType::F8E4M3FN && store.type == DType::F32;
}

std::vector<Accuracy> needed_accuracy(const ir::Body& body, bool half_result) {
  std::vector<Accuracy> needed(body.size(), Accuracy::Rough);
  if (body.result >= 0 && !half_result) needed[body.result] = Accuracy::Normal;
  for (ir::Reg reg = body.size() - 1; reg >= 0; --reg) {
    const Accuracy asked = asked_of_operands(body[reg], needed[reg]);
    for (const ir::Reg operand : body[reg].args) {
      if (operand >= 0) needed[operand] = std::max(needed[operand], asked);
    }
  }
  return needed;
}

std::string_view register_name(DType type) {
  switch (type) {
    case DType::Bool: return "bool";
    case DType::I32: return "int";
    case DType::I64: return "i64";
    case DType::U64: return "u64";
    case DType::F64: return "double";
    default: return "float";
  }
}

std::string spell_number(ir::Number number, DType type) {
  if (!is_float(type)) return fmt::format("{}({}ULL)", register_name(type), static_cast<std::uint64_t>(number.bits));
  if (type == DType::F64) return fmt::format("__longlong_as_double({:#x}ULL)", static_cast<std::uint64_t>(number.bits));
  const auto value = static_cast<float>(number.real());
  if (!std::isfinite(value)) return fmt::format("__uint_as_float({:#x}U)", std::bit_cast<std::uint32_t>(value));
  return fmt::format("({:.8e}F)", value);
}

std::string spell_op(Op op, DType type, std::span<const std::string> operands, Accuracy accuracy) {
  std::string_view pattern = type == DType::F32 ? better_float_spelling(op, accuracy) : std::string_view();
  if (pattern.empty()) pattern = is_float(type) ? ir::info(op).float_spelling : ir::info(op).integer_spelling;
  invariant(!pattern.empty(), "an operation takes its operands' type");

  std::string text;
  for (std::size_t i = 0; i < pattern.size(); ++i) {
    const char c = pattern[i];
    const bool alone = (i == 0 || !is_word_character(pattern[i - 1])) &&
                       (i + 1 == pattern.size() || !is_word_character(pattern[i + 1]));
    if (alone && c >= 'a' && c <= 'c') {
      text += operands[c - 'a'];
    } else if (alone && c == 'T') {
      text += register_name(type);
    } else if (alone && c == 'U') {
      text += size_of(type) == 8 ? "u64" : "u32";
    } else {
      text += c;
    }
  }
  return text;
}

std::string spell_convert(const std::string& value, DType from, DType to) {
  if (to == DType::Bool) return value + " != 0";
  if (!is_float(from) || is_float(to)) return fmt::format("{}({})", register_name(to), value);
  // The instructions saturate, but not all of them turn NaN into zero.
  return fmt::format("{0} != {0} ? 0 : __{1}2{2}_rz({0})", value, register_name(from),
                     to == DType::I32   ? "int"
                     : to == DType::I64 ? "ll"
                                        : "ull");
}

std::string spell_bitcast(const std::string& value, DType to) {
  switch (to) {
    case DType::F32: return fmt::format("__int_as_float({})", value);
    case DType::I32: return fmt::format("__float_as_int({})", value);
    case DType::F64: return fmt::format("__longlong_as_double({})", value);
    default: return fmt::format("__double_as_longlong({})", value);
  }
}

std::string spell_narrow(const std::string& value, DType stored) {
  if (ir::register_type(stored) == stored) return value;
  if (is_half(stored)) return fmt::format("snug::round_to<snug::{}>({})", stored == DType::F16 ? "f16" : "bf16", value);
  const int bits = bit_width(stored);
  if (is_signed_integer(stored)) return fmt::format("int(u32({0}) << {1}) >> {1}", value, 32 - bits);
  return fmt::format("{} & {:#x}", value, (std::uint64_t{1} << bits) - 1);
}

std::string spell_loaded(const std::string& element, DType stored) {
  return bit_width(stored) < 8 ? spell_narrow(element, stored) : element;
}

std::string spell_stored(const std::string& value, DType stored) {
  if (stored == DType::Bool || bit_width(stored) >= 8) return value;
  return fmt::format("({} & {})", value, (1 << bit_width(stored)) - 1);
}

std::string spell_combiner(Op op, DType type) {
  const std::array<std::string, 2> operands{"a", "b"};
  return fmt::format("[]({0} a, {0} b) SNUG_LAMBDA -> {0} {{ return {1}; }}", register_name(type),
                     spell_op(op, type, operands, Accuracy::Normal));
}

}  // namespace snugrt::cuda
