#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <random>
#include <stdexcept>

#include "base/error.h"
#include "sym/shape.h"
#include "sym/transform.h"

namespace snugrt::sym {
namespace {

// Two sizes, an integer, and a loop variable over each size.
using Binding = std::array<std::int64_t, 5>;

// An expression beside plain arithmetic that has never been simplified.
struct Twin {
  Expr expr;
  std::function<std::int64_t(const Binding&)> plain;
};

std::int64_t rounded_down(std::int64_t a, std::int64_t b) {
  return b == 0 ? 0 : static_cast<std::int64_t>(std::floor(static_cast<double>(a) / static_cast<double>(b)));
}

class Generator {
 public:
  explicit Generator(unsigned seed) : random_(seed) {}

  std::int64_t between(std::int64_t low, std::int64_t high) {
    return std::uniform_int_distribution<std::int64_t>(low, high)(random_);
  }

  Binding binding() {
    const std::int64_t rows = between(1, 9);
    const std::int64_t columns = between(1, 9);
    return {rows, columns, between(-9, 9), between(0, rows - 1), between(0, columns - 1)};
  }

  Twin expression(int depth) {
    if (depth == 0) return leaf();
    const Twin a = expression(depth - 1);
    const Twin b = expression(static_cast<int>(between(0, depth - 1)));
    const auto both = [&](const Expr& expr, auto function) {
      return Twin{expr, [=](const Binding& at) -> std::int64_t { return function(a.plain(at), b.plain(at)); }};
    };
    switch (between(0, 8)) {
      case 0: return both(a.expr + b.expr, std::plus());
      case 1: return both(a.expr - b.expr, std::minus());
      case 2: return both(a.expr * b.expr, std::multiplies());
      case 3: return both(min(a.expr, b.expr), [](auto x, auto y) { return std::min(x, y); });
      case 4: return both(max(a.expr, b.expr), [](auto x, auto y) { return std::max(x, y); });
      case 5: return both(less(a.expr, b.expr), std::less());
      case 6: return both(equal(a.expr, b.expr), std::equal_to());
      default: break;
    }
    // Only empty tensors divide by zero, and then nothing is computed, so the rules may assume that it never happens.
    const auto divisor = [](std::int64_t y) {
      if (y == 0) throw std::domain_error("zero divisor");
      return y;
    };
    if (between(0, 1) == 0) return both(a.expr / b.expr, [=](auto x, auto y) { return rounded_down(x, divisor(y)); });
    return both(a.expr % b.expr, [=](auto x, auto y) { return x - y * rounded_down(x, divisor(y)); });
  }

 private:
  Twin leaf() {
    const std::array leaves{size_symbol(0), size_symbol(1), integer_symbol(2), loop_variable(0, size_symbol(0)),
                            loop_variable(1, size_symbol(1))};
    const std::int64_t choice = between(0, 7);
    if (choice < std::ssize(leaves)) return {leaves[choice], [=](const Binding& at) { return at[choice]; }};
    const std::int64_t number = between(-2, 8);
    return {number, [=](const Binding&) { return number; }};
  }

  std::mt19937 random_;
};

TEST(Expr, SimplifyingRangesAndProofsAgreeWithPlainArithmetic) {
  int proofs = 0;
  for (unsigned seed = 0; seed < 10000; ++seed) {
    Generator generator(seed);
    const Twin twin = generator.expression(1 + static_cast<int>(seed % 4));
    const bool proven = proves_non_negative(twin.expr);
    proofs += proven && twin.expr.range().min < 0 ? 1 : 0;
    for (int trial = 0; trial < 8; ++trial) {
      const Binding at = generator.binding();
      std::int64_t expected = 0;
      try {
        expected = twin.plain(at);
      } catch (const std::domain_error&) {
        continue;
      }
      const Expr at_point = substitute_loops(twin.expr, Shape{at[3], at[4]});
      ASSERT_EQ(evaluate(at_point, at), expected) << seed << ": " << to_string(twin.expr);
      ASSERT_GE(expected, twin.expr.range().min) << seed;
      ASSERT_LE(expected, twin.expr.range().max) << seed;
      ASSERT_TRUE(!proven || expected >= 0) << seed << ": " << to_string(twin.expr);
    }
  }
  EXPECT_GT(proofs, 20);
}

TEST(Expr, AReshapeAndItsInverseCancel) {
  const Expr batch = size_symbol(0);
  const Expr length = size_symbol(1);
  for (const Expr& extent : {length, Expr(7), length + 1, length - min(length, 1), max((length - 1) / 2 + 1, 0)}) {
    const Shape shape{batch, extent, 12};
    const Expr position = loop_variable(0, product(shape));
    EXPECT_EQ(flatten(unflatten(position, shape), shape), position) << to_string(extent);
    const std::vector<Expr> index = loop_variables(shape);
    EXPECT_EQ(to_string(unflatten(flatten(index, shape), shape)), to_string(index)) << to_string(extent);
  }
}

TEST(Expr, OverflowIsAnError) {
  const Expr size = size_symbol(0);
  EXPECT_THROW(evaluate(size * size, std::array{kMaxSize}), Error);
}

}  // namespace
}  // namespace snugrt::sym
