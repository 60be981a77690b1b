#include "ir/scalar_ops.h"

#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>

#include "base/error.h"

namespace snugrt::ir {
namespace {

constexpr std::string_view spelling(std::string_view text) { return text == "NONE" ? "" : text; }

constexpr std::array<OpInfo, kOpCount> kOps{{
#define SNUGRT_ROW(name, arity, result, real, integer) \
  {#name, arity, std::string_view(#result) == "Bool", spelling(#real), spelling(#integer)},
    SNUGRT_SCALAR_OPS(SNUGRT_ROW)
#undef SNUGRT_ROW
}};

template <typename T>
T unpack(Number number) {
  return std::is_floating_point_v<T> ? static_cast<T>(number.real()) : static_cast<T>(number.integer());
}

template <typename T>
Number pack(T value) {
  return std::is_floating_point_v<T> ? Number::of_real(static_cast<double>(value))
                                     : Number::of_integer(static_cast<std::int64_t>(value));
}

// The spellings serve signed and unsigned types alike, so some of their tests are constant for one of them.
#pragma GCC diagnostic ignored "-Wtype-limits"
#define NONE (invariant(false, "a scalar operation met a type that it refuses"), T())

template <typename T>
Number fold_reals(Op op, T a, T b, bool c) {
  using std::acos, std::acosh, std::asin, std::asinh, std::atan, std::atan2, std::atanh, std::ceil, std::cos, std::cosh,
      std::erf, std::exp, std::expm1, std::fabs, std::floor, std::fmod, std::log, std::log1p, std::pow, std::rint,
      std::sin, std::sinh, std::sqrt, std::tan, std::tanh, std::trunc;
  switch (op) {
#define SNUGRT_CASE(name, arity, result, real, integer) \
  case Op::name: return pack(real);
    SNUGRT_SCALAR_OPS(SNUGRT_CASE)  // NOLINT(misc-redundant-expression)
#undef SNUGRT_CASE
  }
  return {};
}

template <typename T>
Number fold_integers(Op op, T a, T b, bool c) {
  using U = std::make_unsigned_t<T>;
  switch (op) {
#define SNUGRT_CASE(name, arity, result, real, integer) \
  case Op::name: return pack(integer);
    SNUGRT_SCALAR_OPS(SNUGRT_CASE)  // NOLINT(misc-redundant-expression)
#undef SNUGRT_CASE
  }
  return {};
}

#undef NONE

// Calls `function` with a zero of the register type. Bool is a byte.
template <typename Function>
Number with_register(DType type, const Function& function) {
  switch (type) {
    case DType::Bool: return function(std::uint8_t{});
    case DType::I32: return function(std::int32_t{});
    case DType::I64: return function(std::int64_t{});
    case DType::U64: return function(std::uint64_t{});
    case DType::F32: return function(float{});
    case DType::F64: return function(double{});
    default: fail("{} is not a register type", name_of(type));
  }
}

template <typename To>
To saturate(double value) {
  using Limits = std::numeric_limits<To>;
  if (std::isnan(value)) return 0;
  if (value <= static_cast<double>(Limits::min())) return Limits::min();
  return value >= static_cast<double>(Limits::max()) ? Limits::max() : static_cast<To>(value);
}

}  // namespace

const OpInfo& info(Op op) {
  const auto code = static_cast<std::size_t>(op);
  check(code < kOps.size(), "{} is not the code of a scalar operation", code);
  return kOps[code];
}

DType register_type(DType stored) {
  if (is_half(stored)) return DType::F32;
  if (stored == DType::U32) return DType::I64;
  return stored != DType::Bool && size_of(stored) < 4 ? DType::I32 : stored;
}

Number fold(Op op, DType type, std::span<const Number> operands) {
  const bool condition = operands.size() > 2 && operands[2].integer() != 0;
  const Number result = with_register(type, [&]<typename T>(T) {
    const T a = unpack<T>(operands[0]);
    const T b = operands.size() > 1 ? unpack<T>(operands[1]) : T();
    if constexpr (std::is_floating_point_v<T>) {
      return fold_reals(op, a, b, condition);
    } else {
      return fold_integers(op, a, b, condition);
    }
  });
  return type == DType::Bool ? Number::of_integer(result.integer() != 0 ? 1 : 0) : result;
}

Number convert(Number value, DType from, DType to) {
  if (to == DType::Bool) return Number::of_integer((is_float(from) ? value.real() != 0 : value.integer() != 0) ? 1 : 0);
  return with_register(to, [&]<typename To>(To) {
    if (from == DType::U64) return pack(static_cast<To>(unpack<std::uint64_t>(value)));
    if (!is_float(from)) return pack(static_cast<To>(value.integer()));
    if constexpr (std::is_floating_point_v<To>) {
      return pack(static_cast<To>(value.real()));
    } else {
      return pack(saturate<To>(value.real()));
    }
  });
}

Number narrow(Number value, DType stored) {
  std::array<std::byte, 8> cell{};
  store_number(cell.data(), stored, value);
  return load_number(cell.data(), stored);
}

Number load_number(const std::byte* address, DType stored) {
  std::uint64_t bits = 0;
  std::memcpy(&bits, address, size_of(stored));
  switch (stored) {
    case DType::Bool: return Number::of_integer(bits != 0 ? 1 : 0);
    case DType::F16: return Number::of_real(f16_to_float(static_cast<std::uint16_t>(bits)));
    case DType::BF16: return Number::of_real(bf16_to_float(static_cast<std::uint16_t>(bits)));
    case DType::F32: return Number::of_real(std::bit_cast<float>(static_cast<std::uint32_t>(bits)));
    default: break;
  }
  const int spare = 64 - bit_width(stored);
  return {is_signed_integer(stored) ? static_cast<std::int64_t>(bits << spare) >> spare
                                    : static_cast<std::int64_t>(bits << spare >> spare)};
}

void store_number(std::byte* address, DType stored, Number value) {
  auto bits = static_cast<std::uint64_t>(value.bits);
  if (stored == DType::F16) bits = float_to_f16(unpack<float>(value));
  if (stored == DType::BF16) bits = float_to_bf16(unpack<float>(value));
  if (stored == DType::F32) bits = std::bit_cast<std::uint32_t>(unpack<float>(value));
  if (bit_width(stored) < 8) bits &= (1U << bit_width(stored)) - 1;
  std::memcpy(address, &bits, size_of(stored));
}

Number identity(Op op, DType type) {
  if (op == Op::Add || op == Op::Or) return convert({0}, DType::I64, type);
  if (op == Op::Mul) return convert({1}, DType::I64, type);
  if (op == Op::And) return convert({-1}, DType::I64, type);
  if (type == DType::Bool) return {op == Op::Min ? 1 : 0};
  const double infinity = std::numeric_limits<double>::infinity();
  return convert(Number::of_real(op == Op::Min ? infinity : -infinity), DType::F64, type);
}

}  // namespace snugrt::ir
