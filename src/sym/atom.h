#pragma once

#include "sym/expr.h"

// What the files of this folder share.
namespace snugrt::sym {

/// Makes the atom as it stands, with no simplification.
Expr make_atom(AtomKind kind, int id, const Expr& a, const Expr& b);

/// The atom, simplified: a symbol, a variable, or an operation on a and b.
Expr rebuild_atom(AtomKind kind, int id, const Expr& a, const Expr& b);

/// Adds term by term, without joining quotients and remainders. It sorts once, however many parts there are.
struct PlainSum {
  std::vector<Term> terms;
  std::int64_t offset = 0;

  void add(const Expr& e);
  Expr finish() && { return Expr::sum(std::move(terms), offset); }
};

Expr plain_sum(const Expr& a, const Expr& b);
/// Turns (x / n) * n + x % n back into x.
Expr recombine(Expr e);

inline bool same(const AtomRef& a, const AtomRef& b) { return a->hash == b->hash; }
bool same_factors(const Term& a, const Term& b);

}  // namespace snugrt::sym
