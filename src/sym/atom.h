#pragma once

#include "sym/expr.h"

// What the files of this folder share.
namespace snugrt::sym {

/// Makes the atom as it stands, with no simplification.
Expr make_atom(AtomKind kind, int id, const Expr& a, const Expr& b);

/// Adds term by term, without joining quotients and remainders.
Expr plain_sum(const Expr& a, const Expr& b);
/// Turns (x / n) * n + x % n back into x.
Expr recombine(Expr e);

std::int64_t checked_add(std::int64_t a, std::int64_t b);
std::int64_t checked_multiply(std::int64_t a, std::int64_t b);
std::int64_t floor_divide(std::int64_t a, std::int64_t b);
std::int64_t floor_modulo(std::int64_t a, std::int64_t b);

inline bool same(const AtomRef& a, const AtomRef& b) { return a->hash == b->hash; }
bool same_factors(const Term& a, const Term& b);
/// The term less its factor at `position`.
Expr without_factor(const Term& term, std::size_t position);

}  // namespace snugrt::sym
