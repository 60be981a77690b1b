// Quotients and remainders. Reshapes make them in pairs, and these rules cancel them again.
#include <algorithm>
#include <numeric>
#include <set>

#include "sym/atom.h"
#include "sym/integers.h"
#include "sym/transform.h"

namespace snugrt::sym {
namespace {

struct Split {
  Expr quotient;
  Expr remainder;
};

bool nests_deeper_than(const Expr& e, int depth) {
  if (!has_variables(e)) return false;
  return std::ranges::any_of(e.terms(), [&](const Term& term) {
    return std::ranges::any_of(term.factors, [&](const AtomRef& atom) {
      const bool divides = atom->kind == AtomKind::FloorDiv || atom->kind == AtomKind::Mod;
      return divides && has_variables(atom->a) && (depth == 0 || nests_deeper_than(atom->a, depth - 1));
    });
  });
}

// Reshapes that do not cancel nest their quotients. Each level multiplies the cost of the rules, which then stop.
bool is_tangled(const Expr& e) {
  constexpr int kMaxNesting = 4;
  return nests_deeper_than(e, kMaxNesting);
}

std::optional<Term> divide_term(Term term, const Term& divisor) {
  if (floor_modulo(term.coefficient, divisor.coefficient) != 0) return std::nullopt;
  term.coefficient = floor_divide(term.coefficient, divisor.coefficient);
  for (const AtomRef& factor : divisor.factors) {
    const auto found =
        std::find_if(term.factors.begin(), term.factors.end(), [&](const AtomRef& own) { return same(own, factor); });
    if (found == term.factors.end()) return std::nullopt;
    term.factors.erase(found);
  }
  return term;
}

// Polynomial long division: a = quotient * b + remainder.
Split split(const Expr& a, const Expr& b) {
  const Term lead = b.is_constant() ? Term{b.offset(), {}} : b.terms()[0];
  Split result{0, a};
  if (b.is_constant())
    result = {floor_divide(a.offset(), b.offset()), a - a.offset() + floor_modulo(a.offset(), b.offset())};
  while (true) {
    std::vector<Term> parts;
    for (const Term& term : result.remainder.terms()) {
      std::optional<Term> part = divide_term(term, lead);
      if (!part) continue;
      parts.push_back(std::move(*part));
      if (b.terms().size() + (b.offset() != 0 ? 1 : 0) > 1) break;
    }
    if (parts.empty()) return result;
    const Expr step = Expr::sum(std::move(parts), 0);
    result = {plain_sum(result.quotient, step), plain_sum(result.remainder, -(step * b))};
  }
}

// An ordinary subtraction would divide again, to recombine, and so on at each level of nested remainders.
bool lies_below(const Expr& e, const Expr& limit) {
  return proves_non_negative(e) && proves_non_negative(plain_sum(limit, -e) - 1);
}

// Dividing by a sum can leave a remainder that is longer than the dividend.
Split useful_split(const Expr& a, const Expr& b) {
  Split parts = split(a, b);
  return parts.remainder.terms().size() > a.terms().size() ? Split{0, a} : parts;
}

struct Factoring {
  Expr factor;
  Expr divisor;  // b / factor
  Split parts;   // a = quotient * factor + remainder, with the remainder in [0, factor)
};

// Finds a factor of b that splits a cleanly, as 4 does in (4 * i + j) / 12 for j < 4.
std::optional<Factoring> common_factor(const Expr& a, const Expr& b) {
  std::int64_t content = b.offset();
  for (const Term& term : b.terms()) content = std::gcd(content, term.coefficient);
  std::vector<Expr> candidates;
  if (!b.is_constant()) {
    std::set<int> seen;
    for_each_leaf(a, [&](const Atom& leaf) {
      if (leaf.kind != AtomKind::Loop || !seen.insert(leaf.id).second) return;
      if (const std::optional<Expr> stride = stride_of(a, leaf.id)) candidates.push_back(*stride);
    });
  }
  for (const Term& term : a.terms()) candidates.emplace_back(std::gcd(content, term.coefficient));
  for (const Expr& factor : candidates) {
    if (factor == 1 || factor == 0 || factor == b || !proves_non_negative(factor)) continue;
    const std::optional<Expr> divisor = exact_quotient(b, factor);
    if (!divisor) continue;
    Split parts = split(a, factor);
    if (lies_below(parts.remainder, factor)) return Factoring{factor, *divisor, std::move(parts)};
  }
  return std::nullopt;
}

Expr divide_remainder(const Expr& a, const Expr& b) {
  if (a == 0 || lies_below(a, b)) return 0;
  if (const auto common = common_factor(a, b)) return common->parts.quotient / common->divisor;
  const Expr varying = a - a.offset();
  if (const Atom* atom = varying.as_atom(); atom != nullptr && proves_non_negative(atom->b)) {
    if (atom->kind == AtomKind::FloorDiv) return (atom->a + atom->b * a.offset()) / (atom->b * b);
    if (atom->kind == AtomKind::Mod && a.offset() == 0) {
      if (const std::optional<Expr> count = exact_quotient(atom->b, b)) return (atom->a / b) % *count;
    }
  }
  return make_atom(AtomKind::FloorDiv, 0, a, b);
}

bool contains_terms(const Expr& e, const Expr& part) {
  return !part.is_constant() && std::all_of(part.terms().begin(), part.terms().end(), [&](const Term& wanted) {
    return std::any_of(e.terms().begin(), e.terms().end(), [&](const Term& term) {
      return term.coefficient == wanted.coefficient && same_factors(term, wanted);
    });
  });
}

// `term` is scale * (x % n). Looks in `e` for scale * n * (x / n), or for the same with (x / n) % m.
std::optional<Expr> join(const Expr& e, const Term& term, const Expr& scale, const Atom& mod) {
  const Expr quotient = mod.a / mod.b;
  const auto replace = [&](const Expr& partner, const Expr& whole) -> std::optional<Expr> {
    const Expr scaled = scale * mod.b * partner;
    if (!contains_terms(e, scaled)) return std::nullopt;
    return plain_sum(plain_sum(e, -plain_sum(to_expr(term), scaled)), scale * whole);
  };
  if (std::optional<Expr> joined = replace(quotient, mod.a)) return joined;
  for (const Term& other : e.terms()) {
    for (const AtomRef& factor : other.factors) {
      if (factor->kind != AtomKind::Mod || factor->a != quotient || !proves_non_negative(factor->b)) continue;
      const Expr whole = mod.a % (mod.b * factor->b);
      if (whole.terms().size() > 1) continue;
      if (std::optional<Expr> joined = replace(Expr(factor), whole)) return joined;
    }
  }
  return std::nullopt;
}

Expr without_factor(const Term& term, std::size_t position) {
  Term rest = term;
  rest.factors.erase(rest.factors.begin() + static_cast<std::ptrdiff_t>(position));
  return to_expr(rest);
}

std::optional<Expr> join_any(const Expr& e) {
  for (const Term& term : e.terms()) {
    for (std::size_t position = 0; position < term.factors.size(); ++position) {
      const Atom& atom = *term.factors[position];
      if (atom.kind != AtomKind::Mod || is_tangled(atom.a) || !proves_non_negative(atom.b)) continue;
      if (std::optional<Expr> joined = join(e, term, without_factor(term, position), atom)) return joined;
    }
  }
  return std::nullopt;
}

}  // namespace

Expr recombine(Expr e) {
  while (e.terms().size() > 1 && has_kind(e, AtomKind::Mod)) {
    std::optional<Expr> joined = join_any(e);
    if (!joined) break;
    e = std::move(*joined);
  }
  return e;
}

std::optional<Expr> exact_quotient(const Expr& a, const Expr& b) {
  if (b == 0) return std::nullopt;
  Split parts = split(a, b);
  return parts.remainder == 0 ? std::optional(std::move(parts.quotient)) : std::nullopt;
}

Expr operator/(const Expr& a, const Expr& b) {
  if (b == 1) return a;
  if (a == 0 || b == 0) return 0;
  if (a.is_constant() && b.is_constant()) return floor_divide(a.offset(), b.offset());
  if (b.range().max < 0) return -a / -b;
  if (is_tangled(a)) return make_atom(AtomKind::FloorDiv, 0, a, b);
  if (!proves_non_negative(b)) return exact_quotient(a, b).value_or(make_atom(AtomKind::FloorDiv, 0, a, b));
  const Split parts = useful_split(a, b);
  return parts.quotient + divide_remainder(parts.remainder, b);
}

Expr operator%(const Expr& a, const Expr& b) {
  if (a == 0 || b == 0 || b == 1) return 0;
  if (a.is_constant() && b.is_constant()) return floor_modulo(a.offset(), b.offset());
  if (is_tangled(a)) return make_atom(AtomKind::Mod, 0, a, b);
  if (!proves_non_negative(b)) return exact_quotient(a, b) ? 0 : make_atom(AtomKind::Mod, 0, a, b);
  if (lies_below(a, b)) return a;
  Expr rest = useful_split(a, b).remainder;
  if (rest == 0 || lies_below(rest, b)) return rest;
  if (const auto common = common_factor(rest, b)) {
    return plain_sum(common->parts.quotient % common->divisor * common->factor, common->parts.remainder);
  }
  if (const Atom* atom = rest.as_atom(); atom != nullptr && atom->kind == AtomKind::Mod && exact_quotient(atom->b, b)) {
    return atom->a % b;
  }
  return make_atom(AtomKind::Mod, 0, rest, b);
}

}  // namespace snugrt::sym
