#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace snugrt::sym {

struct Atom;
using AtomRef = std::shared_ptr<const Atom>;

/// coefficient * factors[0] * factors[1] * ...
struct Term {
  std::int64_t coefficient;
  std::vector<AtomRef> factors;
};

/// Inclusive bounds. They saturate at the limits of int64.
struct Range {
  std::int64_t min;
  std::int64_t max;
};

/// An integer expression, for shapes, indices, buffer sizes and launch grids. Immutable and cheap to copy.
///
/// It is always a simplified polynomial over atoms: offset() + the sum of terms(). So == is structural, and true for
/// most pairs that are equal at every binding. Dividing by zero gives zero, which happens only for empty tensors.
class Expr {
 public:
  Expr(std::int64_t value = 0) : offset_(value) {}  // NOLINT(google-explicit-constructor)
  explicit Expr(AtomRef atom);
  /// Sorts and merges the terms.
  static Expr sum(std::vector<Term> terms, std::int64_t offset);

  std::int64_t offset() const { return offset_; }
  std::span<const Term> terms() const;

  bool is_constant() const { return !terms_; }
  std::optional<std::int64_t> constant() const { return terms_ ? std::nullopt : std::optional(offset_); }
  /// The atom, if the expression is exactly one; else null.
  const Atom* as_atom() const;

  Range range() const;
  std::uint64_t hash() const;
  /// A bit for each AtomKind that occurs, at any depth.
  unsigned kinds() const;

  friend bool operator==(const Expr& a, const Expr& b);
  friend Expr operator+(const Expr& a, const Expr& b);

 private:
  struct Terms;
  std::int64_t offset_ = 0;
  std::shared_ptr<const Terms> terms_;
};

enum class AtomKind : std::uint8_t {
  Size,      ///< Symbol `id`, known when a run starts or bound during it. Never negative.
  Integer,   ///< The same, but of either sign. Size and Integer share one space of ids.
  Loop,      ///< Loop variable `id` of a scalar body, in [0, a).
  Data,      ///< The result of Bound instruction `id` of a scalar body, in [0, a).
  FloorDiv,  ///< floor(a / b)
  Mod,       ///< a - b * floor(a / b)
  Min,
  Max,
};

struct Atom {
  AtomKind kind;
  int id;
  Expr a;
  Expr b;
  Range range;
  std::uint64_t hash;
  unsigned kinds;

  bool is_symbol() const { return kind == AtomKind::Size || kind == AtomKind::Integer; }
  bool is_variable() const { return kind == AtomKind::Loop || kind == AtomKind::Data; }
  bool is_leaf() const { return is_symbol() || is_variable(); }
};

using Shape = std::vector<Expr>;

/// No size is larger. The bound lets min(size, INT64_MAX), which exporters write for "to the end", simplify.
inline constexpr std::int64_t kMaxSize = std::int64_t{1} << 40;

Expr size_symbol(int id);
Expr integer_symbol(int id);
/// Zero if the extent is 1.
Expr loop_variable(int id, const Expr& extent);
Expr data_variable(int instruction, const Expr& extent);
/// Variables first_id, first_id + 1, ... over the extents.
std::vector<Expr> loop_variables(const Shape& extents, int first_id = 0);

Expr operator-(const Expr& a);
Expr operator-(const Expr& a, const Expr& b);
Expr operator*(const Expr& a, const Expr& b);
/// Rounds down, as in Python.
Expr operator/(const Expr& a, const Expr& b);
Expr operator%(const Expr& a, const Expr& b);
inline Expr& operator+=(Expr& a, const Expr& b) { return a = a + b; }
inline Expr& operator*=(Expr& a, const Expr& b) { return a = a * b; }
Expr min(const Expr& a, const Expr& b);
Expr max(const Expr& a, const Expr& b);
inline Expr clamp(const Expr& x, const Expr& low, const Expr& high) { return min(max(x, low), high); }
inline Expr ceil_div(const Expr& a, const Expr& b) { return (a + b - 1) / b; }
inline Expr round_up(const Expr& a, const Expr& multiple) { return ceil_div(a, multiple) * multiple; }

/// Conditions are expressions that are 1 or 0: multiply for "and", take max for "or", subtract from 1 for "not".
Expr less(const Expr& a, const Expr& b);
inline Expr less_equal(const Expr& a, const Expr& b) { return less(a, b + 1); }
Expr equal(const Expr& a, const Expr& b);
Expr select(const Expr& condition, const Expr& if_true, const Expr& if_false);

/// True only if it holds at every binding. False means "not known".
bool proves_non_negative(const Expr& e);
inline bool proves_less(const Expr& a, const Expr& b) { return proves_non_negative(b - a - 1); }
inline bool proves_less_equal(const Expr& a, const Expr& b) { return proves_non_negative(b - a); }
/// a / b, if b divides a as a polynomial.
std::optional<Expr> exact_quotient(const Expr& a, const Expr& b);

}  // namespace snugrt::sym
