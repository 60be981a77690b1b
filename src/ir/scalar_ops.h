#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "base/dtype.h"

namespace snugrt::ir {

// The one table of scalar operations: name, arity, result, spelling for floats, spelling for integers and Bool.
//
// A spelling is an expression in a, b and c that is valid both as C++ and as CUDA; T is the operands' type and U its
// unsigned twin. The constant folder compiles the spellings and the CUDA printer prints them, so they are the
// definition that any faster form must match. NONE marks a family of types that the operation refuses.
// No operation traps: dividing an integer by zero gives zero. Engine files store positions, so add rows at the end.
// clang-format off
#define SNUGRT_SCALAR_OPS(X)                                                                                       \
  X(Neg,          1, Same, -a,                             T(U(0) - U(a)))                                         \
  X(Abs,          1, Same, fabs(a),                        a < T(0) ? T(U(0) - U(a)) : a)                          \
  X(Not,          1, Same, NONE,                           sizeof(T) == 1 ? T(!a) : T(~U(a)))                      \
  X(Floor,        1, Same, floor(a),                       a)                                                      \
  X(Ceil,         1, Same, ceil(a),                        a)                                                      \
  X(Round,        1, Same, rint(a),                        a)                                                      \
  X(Trunc,        1, Same, trunc(a),                       a)                                                      \
  X(Sqrt,         1, Same, sqrt(a),                        NONE)                                                   \
  X(Rsqrt,        1, Same, T(1) / sqrt(a),                 NONE)                                                   \
  X(Exp,          1, Same, exp(a),                         NONE)                                                   \
  X(Expm1,        1, Same, expm1(a),                       NONE)                                                   \
  X(Log,          1, Same, log(a),                         NONE)                                                   \
  X(Log1p,        1, Same, log1p(a),                       NONE)                                                   \
  X(Erf,          1, Same, erf(a),                         NONE)                                                   \
  X(Sigmoid,      1, Same, T(1) / (T(1) + exp(-a)),        NONE)                                                   \
  X(Sin,          1, Same, sin(a),                         NONE)                                                   \
  X(Cos,          1, Same, cos(a),                         NONE)                                                   \
  X(Tan,          1, Same, tan(a),                         NONE)                                                   \
  X(Asin,         1, Same, asin(a),                        NONE)                                                   \
  X(Acos,         1, Same, acos(a),                        NONE)                                                   \
  X(Atan,         1, Same, atan(a),                        NONE)                                                   \
  X(Sinh,         1, Same, sinh(a),                        NONE)                                                   \
  X(Cosh,         1, Same, cosh(a),                        NONE)                                                   \
  X(Tanh,         1, Same, tanh(a),                        NONE)                                                   \
  X(Asinh,        1, Same, asinh(a),                       NONE)                                                   \
  X(Acosh,        1, Same, acosh(a),                       NONE)                                                   \
  X(Atanh,        1, Same, atanh(a),                       NONE)                                                   \
  X(Add,          2, Same, a + b,                          T(U(a) + U(b)))                                         \
  X(Sub,          2, Same, a - b,                          T(U(a) - U(b)))                                         \
  X(Mul,          2, Same, a * b,                          T(U(a) * U(b)))                                         \
  X(Div,          2, Same, a / b,                          b == T(0) ? T(0) : b < T(0) && b == T(-1) ? T(U(0) - U(a)) : T(a / b)) \
  X(Rem,          2, Same, fmod(a, b),                     b == T(0) || (b < T(0) && b == T(-1)) ? T(0) : T(a % b)) \
  X(Pow,          2, Same, pow(a, b),                      NONE)                                                   \
  X(Atan2,        2, Same, atan2(a, b),                    NONE)                                                   \
  X(Min,          2, Same, a < b || a != a ? a : b,        a < b ? a : b)                                          \
  X(Max,          2, Same, a > b || a != a ? a : b,        a > b ? a : b)                                          \
  X(And,          2, Same, NONE,                           T(a & b))                                               \
  X(Or,           2, Same, NONE,                           T(a | b))                                               \
  X(Xor,          2, Same, NONE,                           T(a ^ b))                                               \
  X(ShiftLeft,    2, Same, NONE,                           U(b) >= 8 * sizeof(T) ? T(0) : T(U(a) << b))            \
  X(ShiftRight,   2, Same, NONE,                           U(b) >= 8 * sizeof(T) ? T(a < T(0) ? -1 : 0) : T(a >> b)) \
  X(Equal,        2, Bool, a == b,                         a == b)                                                 \
  X(NotEqual,     2, Bool, a != b,                         a != b)                                                 \
  X(Less,         2, Bool, a < b,                          a < b)                                                  \
  X(LessEqual,    2, Bool, a <= b,                         a <= b)                                                 \
  X(Select,       3, Same, c ? a : b,                      c ? a : b)
// clang-format on

/// Operands share one register type, except that Select's third, the condition, is Bool.
enum class Op : std::uint8_t {
#define SNUGRT_ENUMERATOR(name, ...) name,
  SNUGRT_SCALAR_OPS(SNUGRT_ENUMERATOR)
#undef SNUGRT_ENUMERATOR
};

inline constexpr int kOpCount = static_cast<int>(Op::Select) + 1;

struct OpInfo {
  std::string_view name;
  int arity;
  bool returns_bool;
  std::string_view float_spelling;    ///< Empty if floats are refused.
  std::string_view integer_spelling;  ///< Empty if integers are refused.
};

const OpInfo& info(Op op);

/// The type that kernels compute a stored type in: Bool, I32, I64, U64, F32 or F64. Halves widen to F32, U32 to I64,
/// the smaller integers to I32, and minifloats give their bits as I32.
DType register_type(DType stored);

/// A constant of a register type: floats as a double, everything else as an int64 (U64 by its bits).
struct Number {
  std::int64_t bits = 0;

  static Number of_integer(std::int64_t value) { return {value}; }
  static Number of_real(double value) { return {std::bit_cast<std::int64_t>(value)}; }
  std::int64_t integer() const { return bits; }
  double real() const { return std::bit_cast<double>(bits); }
  friend bool operator==(Number, Number) = default;
};

/// `type` is the operands' register type.
Number fold(Op op, DType type, std::span<const Number> operands);
/// Between register types. Floats go to integers towards zero, saturating, with NaN as zero; integers wrap.
Number convert(Number value, DType from, DType to);
/// What a value of register_type(stored) becomes when stored and loaded again.
Number narrow(Number value, DType stored);
Number load_number(const std::byte* address, DType stored);
void store_number(std::byte* address, DType stored, Number value);
/// The result of reducing nothing with Add, Mul, Min, Max, And or Or.
Number identity(Op op, DType type);

}  // namespace snugrt::ir
