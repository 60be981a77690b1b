#include "sym/expr.h"

#include <algorithm>
#include <limits>

#include "base/error.h"
#include "base/mix.h"
#include "sym/atom.h"
#include "sym/transform.h"

namespace snugrt::sym {
namespace {

constexpr std::int64_t kLowest = std::numeric_limits<std::int64_t>::min();
constexpr std::int64_t kHighest = std::numeric_limits<std::int64_t>::max();

std::int64_t saturate(__int128 value) {
  return static_cast<std::int64_t>(std::clamp<__int128>(value, kLowest, kHighest));
}

// A saturated bound stands for infinity, so adding to it must not bring it back.
Range operator+(Range a, Range b) {
  return {a.min == kLowest || b.min == kLowest ? kLowest : saturate(__int128{a.min} + b.min),
          a.max == kHighest || b.max == kHighest ? kHighest : saturate(__int128{a.max} + b.max)};
}

std::int64_t bound_product(std::int64_t a, std::int64_t b) {
  if (a == 0 || b == 0) return 0;
  if (a == kLowest || a == kHighest || b == kLowest || b == kHighest) return (a < 0) == (b < 0) ? kHighest : kLowest;
  return saturate(__int128{a} * b);
}

Range operator*(Range a, Range b) {
  const auto [low, high] = std::minmax({bound_product(a.min, b.min), bound_product(a.min, b.max),
                                        bound_product(a.max, b.min), bound_product(a.max, b.max)});
  return {low, high};
}

Range quotient_range(Range a, Range b) {
  if (b.min < 0) return {kLowest, kHighest};
  const std::int64_t smallest = std::max<std::int64_t>(b.min, 1);
  const auto by_smallest = [&](std::int64_t x) {
    return x == kLowest || x == kHighest ? x : floor_divide(x, smallest);
  };
  const auto by_largest = [&](std::int64_t x) { return b.min == 0 ? 0 : floor_divide(x, b.max); };
  return {a.min < 0 ? by_smallest(a.min) : by_largest(a.min), a.max < 0 ? by_largest(a.max) : by_smallest(a.max)};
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
    case AtomKind::Integer: return {kLowest, kHighest};
    case AtomKind::Loop:
    case AtomKind::Data: return below(a.max);
    case AtomKind::FloorDiv: return quotient_range(a, b);
    case AtomKind::Mod: return b.min >= 0 ? below(b.max) : Range{kLowest, kHighest};
    case AtomKind::Min: return {std::min(a.min, b.min), std::min(a.max, b.max)};
    case AtomKind::Max: break;
  }
  const bool is_magnitude = !left.is_constant() && !right.is_constant() && plain_sum(left, right) == 0;
  return {std::max({a.min, b.min, is_magnitude ? 0 : kLowest}), std::max(a.max, b.max)};
}

bool atom_before(const AtomRef& a, const AtomRef& b) {
  return std::tie(a->kind, a->id, a->hash) < std::tie(b->kind, b->id, b->hash);
}

// Highest degree first. This is a monomial order, which polynomial division relies on to end.
bool term_before(const Term& a, const Term& b) {
  if (a.factors.size() != b.factors.size()) return a.factors.size() > b.factors.size();
  return std::lexicographical_compare(a.factors.begin(), a.factors.end(), b.factors.begin(), b.factors.end(),
                                      atom_before);
}

}  // namespace

struct Expr::Terms {
  std::vector<Term> list;
  Range range{0, 0};
  std::uint64_t hash = 0;
  unsigned kinds = 0;
};

std::int64_t checked_add(std::int64_t a, std::int64_t b) {
  std::int64_t result = 0;
  check(!__builtin_add_overflow(a, b, &result), "a size or an index does not fit in 64 bits");
  return result;
}

std::int64_t checked_multiply(std::int64_t a, std::int64_t b) {
  std::int64_t result = 0;
  check(!__builtin_mul_overflow(a, b, &result), "a size or an index does not fit in 64 bits");
  return result;
}

std::int64_t floor_divide(std::int64_t a, std::int64_t b) {
  if (b == 0 || b == -1) return checked_multiply(a, b);
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

std::int64_t floor_modulo(std::int64_t a, std::int64_t b) {
  if (b == 0 || b == -1) return 0;
  const std::int64_t remainder = a % b;
  return remainder != 0 && (remainder < 0) != (b < 0) ? remainder + b : remainder;
}

bool same_factors(const Term& a, const Term& b) {
  return std::equal(a.factors.begin(), a.factors.end(), b.factors.begin(), b.factors.end(), same);
}

Expr without_factor(const Term& term, std::size_t position) {
  Term rest = term;
  rest.factors.erase(rest.factors.begin() + static_cast<std::ptrdiff_t>(position));
  return to_expr(rest);
}

Expr make_atom(AtomKind kind, int id, const Expr& a, const Expr& b) {
  Atom atom{
      kind, id, a, b, atom_range(kind, a, b), mix(kind, id, a.hash(), b.hash()), 1U << static_cast<unsigned>(kind)};
  if (!atom.is_leaf()) atom.kinds |= a.kinds() | b.kinds();
  if (atom.range.min == atom.range.max && !atom.is_leaf()) return atom.range.min;
  return Expr(std::make_shared<const Atom>(std::move(atom)));
}

Expr::Expr(AtomRef atom) : Expr(sum({Term{1, {std::move(atom)}}}, 0)) {}

Expr Expr::sum(std::vector<Term> terms, std::int64_t offset) {
  constexpr std::size_t kMaxTerms = 4096;
  for (Term& term : terms) std::sort(term.factors.begin(), term.factors.end(), atom_before);
  std::sort(terms.begin(), terms.end(), term_before);
  Terms merged;
  for (Term& term : terms) {
    if (term.factors.empty()) {
      offset = checked_add(offset, term.coefficient);
    } else if (!merged.list.empty() && same_factors(merged.list.back(), term)) {
      merged.list.back().coefficient = checked_add(merged.list.back().coefficient, term.coefficient);
    } else {
      merged.list.push_back(std::move(term));
    }
  }
  std::erase_if(merged.list, [](const Term& term) { return term.coefficient == 0; });
  check(merged.list.size() <= kMaxTerms, "a size or an index has more than {} terms", kMaxTerms);
  for (const Term& term : merged.list) {
    Range range{term.coefficient, term.coefficient};
    merged.hash = mix(merged.hash, term.coefficient, term.factors.size());
    for (const AtomRef& factor : term.factors) {
      range = range * factor->range;
      merged.hash = mix(merged.hash, factor->hash);
      merged.kinds |= factor->kinds;
    }
    merged.range = merged.range + range;
  }
  Expr result(offset);
  if (!merged.list.empty()) result.terms_ = std::make_shared<const Terms>(std::move(merged));
  return result;
}

std::span<const Term> Expr::terms() const { return terms_ ? std::span(terms_->list) : std::span<const Term>(); }

const Atom* Expr::as_atom() const {
  if (offset_ != 0 || terms().size() != 1) return nullptr;
  const Term& term = terms()[0];
  return term.coefficient == 1 && term.factors.size() == 1 ? term.factors[0].get() : nullptr;
}

Range Expr::range() const { return terms_ ? terms_->range + Range{offset_, offset_} : Range{offset_, offset_}; }
std::uint64_t Expr::hash() const { return mix(terms_ ? terms_->hash : 0, offset_); }
unsigned Expr::kinds() const { return terms_ ? terms_->kinds : 0; }

bool operator==(const Expr& a, const Expr& b) {
  return a.offset_ == b.offset_ && (a.terms_ == b.terms_ || (a.terms_ && b.terms_ && a.terms_->hash == b.terms_->hash));
}

Expr plain_sum(const Expr& a, const Expr& b) {
  std::vector<Term> terms(a.terms().begin(), a.terms().end());
  terms.insert(terms.end(), b.terms().begin(), b.terms().end());
  return Expr::sum(std::move(terms), checked_add(a.offset(), b.offset()));
}

Expr operator+(const Expr& a, const Expr& b) {
  if (a.terms_ && b.terms_) return recombine(plain_sum(a, b));
  Expr result = a.terms_ ? a : b;
  result.offset_ = checked_add(a.offset_, b.offset_);
  return result;
}

Expr operator*(const Expr& a, const Expr& b) {
  if (a == 1) return b;
  if (b == 1) return a;
  if (a == 0 || b == 0) return 0;
  std::vector<Term> terms;
  for (const Term& left : a.terms()) {
    terms.push_back({checked_multiply(left.coefficient, b.offset()), left.factors});
    for (const Term& right : b.terms()) {
      Term& term = terms.emplace_back(Term{checked_multiply(left.coefficient, right.coefficient), left.factors});
      term.factors.insert(term.factors.end(), right.factors.begin(), right.factors.end());
    }
  }
  for (const Term& right : b.terms()) terms.push_back({checked_multiply(right.coefficient, a.offset()), right.factors});
  return Expr::sum(std::move(terms), checked_multiply(a.offset(), b.offset()));
}

Expr operator-(const Expr& a) { return a * -1; }
Expr operator-(const Expr& a, const Expr& b) { return a + -b; }

Expr size_symbol(int id) { return make_atom(AtomKind::Size, id, 0, 0); }
Expr integer_symbol(int id) { return make_atom(AtomKind::Integer, id, 0, 0); }
Expr loop_variable(int id, const Expr& extent) { return extent == 1 ? 0 : make_atom(AtomKind::Loop, id, extent, 0); }
Expr data_variable(int instruction, const Expr& extent) { return make_atom(AtomKind::Data, instruction, extent, 0); }

std::vector<Expr> loop_variables(const Shape& extents, int first_id) {
  std::vector<Expr> variables;
  for (const Expr& extent : extents) variables.push_back(loop_variable(first_id++, extent));
  return variables;
}

}  // namespace snugrt::sym
