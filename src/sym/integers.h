#pragma once

#include <cstdint>

#include "base/error.h"

// The arithmetic of expressions on plain numbers. Overflow throws Error, and dividing by zero gives zero.
namespace snugrt::sym {

inline constexpr char kOverflow[] = "a size or an index does not fit in 64 bits";

inline std::int64_t checked_add(std::int64_t a, std::int64_t b) {
  std::int64_t result = 0;
  check(!__builtin_add_overflow(a, b, &result), kOverflow);
  return result;
}

inline std::int64_t checked_multiply(std::int64_t a, std::int64_t b) {
  std::int64_t result = 0;
  check(!__builtin_mul_overflow(a, b, &result), kOverflow);
  return result;
}

inline std::int64_t floor_divide(std::int64_t a, std::int64_t b) {
  if (b == 0 || b == -1) return checked_multiply(a, b);
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

inline std::int64_t floor_modulo(std::int64_t a, std::int64_t b) {
  if (b == 0 || b == -1) return 0;
  const std::int64_t remainder = a % b;
  return remainder != 0 && (remainder < 0) != (b < 0) ? remainder + b : remainder;
}

}  // namespace snugrt::sym
