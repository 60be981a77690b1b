#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "base/arithmetic.h"

namespace snugrt::cpu {

using std::int64_t;

/// The size of the fewest equal pieces of at most `limit` that cover `total`, rounded up to `multiple`.
constexpr int64_t even_piece(int64_t total, int64_t limit, int64_t multiple = 1) {
  return total <= 0 ? multiple : round_up(ceil_div(total, ceil_div(total, limit)), multiple);
}

/// Wraps on overflow, which an index may do where its guards fail.
constexpr int64_t multiply_add(int64_t a, int64_t b, int64_t c) {
  return static_cast<int64_t>(static_cast<std::uint64_t>(a) * static_cast<std::uint64_t>(b) +
                              static_cast<std::uint64_t>(c));
}

/// Wraps too: an empty tensor may have a null address and any offset.
inline std::byte* displaced(const std::byte* start, int64_t elements, int64_t size) {
  return reinterpret_cast<std::byte*>(multiply_add(elements, size, reinterpret_cast<std::intptr_t>(start)));
}

/// As in sym::Expr: rounds down, and gives zero for a divisor of zero.
constexpr int64_t floor_div(int64_t a, int64_t b) {
  if (b == 0 || b == -1) return multiply_add(a, b, 0);
  const int64_t quotient = a / b;
  return quotient * b != a && (a < 0) != (b < 0) ? quotient - 1 : quotient;
}

constexpr int64_t floor_mod(int64_t a, int64_t b) {
  return b == 0 ? 0 : multiply_add(multiply_add(floor_div(a, b), b, 0), -1, a);
}

/// [begin, end)
struct Interval {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
  bool empty() const { return end <= begin; }
  bool contains(int64_t i) const { return begin <= i && i < end; }
  friend bool operator==(Interval, Interval) = default;

  /// The part on which base + i * step >= 0.
  Interval where_non_negative(int64_t base, int64_t step) const {
    if (empty()) return *this;
    const bool first = multiply_add(begin, step, base) >= 0;
    const bool last = multiply_add(end - 1, step, base) >= 0;
    if (first == last) return first ? *this : Interval{begin, begin};
    if (last) return {std::clamp(multiply_add(floor_div(base, step), -1, 0), begin, end), end};
    return {begin, std::clamp(multiply_add(floor_div(base, multiply_add(step, -1, 0)), 1, 1), begin, end)};
  }
};

}  // namespace snugrt::cpu
