#include "sym/transform.h"

#include <algorithm>

#include "base/error.h"
#include "sym/atom.h"
#include "sym/integers.h"

namespace snugrt::sym {
namespace {

using Replacement = std::function<std::optional<Expr>(const Atom&)>;

std::int64_t evaluate_atom(const Atom& atom, std::span<const std::int64_t> symbols) {
  if (atom.is_leaf()) {
    check(atom.is_symbol() && static_cast<std::size_t>(atom.id) < symbols.size(), "an expression has an unbound name");
    return symbols[atom.id];
  }
  const std::int64_t a = evaluate(atom.a, symbols);
  const std::int64_t b = evaluate(atom.b, symbols);
  switch (atom.kind) {
    case AtomKind::FloorDiv: return floor_divide(a, b);
    case AtomKind::Mod: return floor_modulo(a, b);
    case AtomKind::Min: return std::min(a, b);
    default: return std::max(a, b);
  }
}

// Empty if nothing changes.
std::optional<Expr> substitute_atom(const Atom& atom, const Replacement& replacement) {
  if (atom.is_leaf()) {
    if (std::optional<Expr> answer = replacement(atom)) return answer;
    if (atom.is_symbol()) return std::nullopt;
  }
  const Expr a = substitute(atom.a, replacement);
  const Expr b = substitute(atom.b, replacement);
  if (a == atom.a && b == atom.b) return std::nullopt;
  return rebuild_atom(atom.kind, atom.id, a, b);
}

}  // namespace

std::int64_t evaluate(const Expr& e, std::span<const std::int64_t> symbols) {
  std::int64_t total = e.offset();
  for (const Term& term : e.terms()) {
    std::int64_t value = term.coefficient;
    for (const AtomRef& factor : term.factors) value = checked_multiply(value, evaluate_atom(*factor, symbols));
    total = checked_add(total, value);
  }
  return total;
}

Expr substitute(const Expr& e, const Replacement& replacement) {
  PlainSum sum{.offset = e.offset()};
  bool changed = false;
  for (const Term& term : e.terms()) {
    Term kept{term.coefficient, {}};
    Expr scale = 1;
    for (const AtomRef& factor : term.factors) {
      if (const std::optional<Expr> value = substitute_atom(*factor, replacement)) {
        scale *= *value;
        changed = true;
      } else {
        kept.factors.push_back(factor);
      }
    }
    if (scale == 1) {
      sum.terms.push_back(std::move(kept));
    } else {
      sum.add(to_expr(kept) * scale);
    }
  }
  return changed ? recombine(std::move(sum).finish()) : e;
}

Expr substitute_loops(const Expr& e, std::span<const Expr> values) {
  if (!has_kind(e, AtomKind::Loop)) return e;
  return substitute(e, [&](const Atom& atom) {
    const bool replaced = atom.kind == AtomKind::Loop && static_cast<std::size_t>(atom.id) < values.size();
    return replaced ? std::optional(values[atom.id]) : std::nullopt;
  });
}

void for_each_leaf(const Expr& e, const std::function<void(const Atom&)>& visit) {
  for (const Term& term : e.terms()) {
    for (const AtomRef& factor : term.factors) {
      if (factor->is_leaf()) {
        visit(*factor);
      } else {
        for_each_leaf(factor->a, visit);
        for_each_leaf(factor->b, visit);
      }
    }
  }
}

bool depends_on_loop(const Expr& e, int id) {
  bool found = false;
  if (has_kind(e, AtomKind::Loop)) {
    for_each_leaf(e, [&](const Atom& atom) { found = found || (atom.kind == AtomKind::Loop && atom.id == id); });
  }
  return found;
}

std::optional<Expr> stride_of(const Expr& e, int id) {
  std::vector<Term> terms;
  for (const Term& whole : e.terms()) {
    if (std::ranges::all_of(whole.factors, &Atom::is_symbol)) continue;
    Term term = whole;
    const auto count = std::erase_if(
        term.factors, [&](const AtomRef& atom) { return atom->kind == AtomKind::Loop && atom->id == id; });
    const bool nested = std::any_of(term.factors.begin(), term.factors.end(), [&](const AtomRef& atom) {
      return !atom->is_leaf() && (depends_on_loop(atom->a, id) || depends_on_loop(atom->b, id));
    });
    if (count > 1 || nested) return std::nullopt;
    if (count == 1) terms.push_back(std::move(term));
  }
  return Expr::sum(std::move(terms), 0);
}

Expr to_expr(const Term& term) { return term.factors.empty() ? Expr(term.coefficient) : Expr::sum({term}, 0); }

Expr rebuild_atom(AtomKind kind, int id, const Expr& a, const Expr& b) {
  switch (kind) {
    case AtomKind::Size: return size_symbol(id);
    case AtomKind::Integer: return integer_symbol(id);
    case AtomKind::Loop: return loop_variable(id, a);
    case AtomKind::Data: return data_variable(id, a);
    default: return apply(kind, a, b);
  }
}

Expr apply(AtomKind kind, const Expr& a, const Expr& b) {
  switch (kind) {
    case AtomKind::FloorDiv: return a / b;
    case AtomKind::Mod: return a % b;
    case AtomKind::Min: return min(a, b);
    case AtomKind::Max: return max(a, b);
    default: fail("an expression has an operation of unknown kind {}", static_cast<int>(kind));
  }
}

}  // namespace snugrt::sym
