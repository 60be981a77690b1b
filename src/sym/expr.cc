#include "sym/expr.h"

#include <algorithm>

#include "base/error.h"
#include "base/mix.h"
#include "sym/atom.h"
#include "sym/integers.h"
#include "sym/range.h"
#include "sym/transform.h"

namespace snugrt::sym {
namespace {

// The parts of a Concat start at sums of ever more terms, so its cost grows with the square of this.
constexpr std::size_t kMaxTerms = 1024;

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

bool same_factors(const Term& a, const Term& b) {
  return std::equal(a.factors.begin(), a.factors.end(), b.factors.begin(), b.factors.end(), same);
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
  for (Term& term : terms) std::sort(term.factors.begin(), term.factors.end(), atom_before);
  // Most lists are one sorted list after another.
  const auto rest = std::is_sorted_until(terms.begin(), terms.end(), term_before);
  std::sort(rest, terms.end(), term_before);
  std::inplace_merge(terms.begin(), rest, terms.end(), term_before);
  Terms merged;
  merged.list.reserve(terms.size());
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

void PlainSum::add(const Expr& e) {
  terms.insert(terms.end(), e.terms().begin(), e.terms().end());
  offset = checked_add(offset, e.offset());
}

Expr plain_sum(const Expr& a, const Expr& b) {
  PlainSum sum;
  sum.terms.reserve(a.terms().size() + b.terms().size());
  sum.add(a);
  sum.add(b);
  return std::move(sum).finish();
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
    if (b.offset() != 0) terms.push_back({checked_multiply(left.coefficient, b.offset()), left.factors});
    for (const Term& right : b.terms()) {
      Term& term = terms.emplace_back(Term{checked_multiply(left.coefficient, right.coefficient), left.factors});
      term.factors.insert(term.factors.end(), right.factors.begin(), right.factors.end());
    }
  }
  for (const Term& right : b.terms()) {
    if (a.offset() != 0) terms.push_back({checked_multiply(right.coefficient, a.offset()), right.factors});
  }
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
