#include "sym/range.h"

#include <algorithm>

#include "sym/atom.h"
#include "sym/integers.h"

namespace snugrt::sym {
namespace {

constexpr std::int64_t kLowest = kUnbounded.min;
constexpr std::int64_t kHighest = kUnbounded.max;

std::int64_t saturate(__int128 value) {
  return static_cast<std::int64_t>(std::clamp<__int128>(value, kLowest, kHighest));
}

std::int64_t bound_product(std::int64_t a, std::int64_t b) {
  if (a == 0 || b == 0) return 0;
  if (a == kLowest || a == kHighest || b == kLowest || b == kHighest) return (a < 0) == (b < 0) ? kHighest : kLowest;
  return saturate(__int128{a} * b);
}

Range quotient_range(Range a, Range b) {
  if (b.min < 0) return kUnbounded;
  const std::int64_t smallest = std::max<std::int64_t>(b.min, 1);
  const auto by_smallest = [&](std::int64_t x) {
    return x == kLowest || x == kHighest ? x : floor_divide(x, smallest);
  };
  const auto by_largest = [&](std::int64_t x) { return b.min == 0 ? 0 : floor_divide(x, b.max); };
  return {a.min < 0 ? by_smallest(a.min) : by_largest(a.min), a.max < 0 ? by_largest(a.max) : by_smallest(a.max)};
}

}  // namespace

Range operator+(Range a, Range b) {
  return {a.min == kLowest || b.min == kLowest ? kLowest : saturate(__int128{a.min} + b.min),
          a.max == kHighest || b.max == kHighest ? kHighest : saturate(__int128{a.max} + b.max)};
}

Range operator*(Range a, Range b) {
  const auto [low, high] = std::minmax({bound_product(a.min, b.min), bound_product(a.min, b.max),
                                        bound_product(a.max, b.min), bound_product(a.max, b.max)});
  return {low, high};
}

Range atom_range(AtomKind kind, const Expr& left, const Expr& right) {
  const Range a = left.range();
  Range b = right.range();
  // A divisor is often a length such as n - min(n, 1), whose terms alone do not show its sign.
  if ((kind == AtomKind::FloorDiv || kind == AtomKind::Mod) && b.min < 0 && proves_non_negative(right)) b.min = 0;
  const auto below = [](std::int64_t limit) {
    return Range{0, limit == kHighest ? limit : std::max<std::int64_t>(limit, 1) - 1};
  };
  switch (kind) {
    case AtomKind::Size: return {0, kMaxSize};
    case AtomKind::Integer: return kUnbounded;
    case AtomKind::Loop:
    case AtomKind::Data: return below(a.max);
    case AtomKind::FloorDiv: return quotient_range(a, b);
    case AtomKind::Mod: return b.min >= 0 ? below(b.max) : kUnbounded;
    case AtomKind::Min: return {std::min(a.min, b.min), std::min(a.max, b.max)};
    case AtomKind::Max: break;
  }
  const bool is_magnitude = !left.is_constant() && !right.is_constant() && plain_sum(left, right) == 0;
  return {std::max({a.min, b.min, is_magnitude ? 0 : kLowest}), std::max(a.max, b.max)};
}

}  // namespace snugrt::sym
