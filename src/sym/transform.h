#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>

#include "sym/expr.h"

namespace snugrt::sym {

/// The value of `e`, given the value of each symbol by id. Throws Error on overflow or if `e` has variables.
std::int64_t evaluate(const Expr& e, std::span<const std::int64_t> symbols);

/// Replaces each symbol or variable for which `replacement` has an answer, and simplifies.
Expr substitute(const Expr& e, const std::function<std::optional<Expr>(const Atom&)>& replacement);
/// Replaces loop variable i by values[i].
Expr substitute_loops(const Expr& e, std::span<const Expr> values);

/// Visits each symbol and variable, repeats included. It does not enter a variable's extent.
void for_each_leaf(const Expr& e, const std::function<void(const Atom&)>& visit);
inline bool has_kind(const Expr& e, AtomKind kind) { return ((e.kinds() >> static_cast<unsigned>(kind)) & 1U) != 0; }
inline bool has_variables(const Expr& e) { return has_kind(e, AtomKind::Loop) || has_kind(e, AtomKind::Data); }
bool depends_on_loop(const Expr& e, int id);

/// The s for which e = s * (loop variable `id`) + r, with the variable in neither s nor r. Zero if it is absent.
std::optional<Expr> stride_of(const Expr& e, int id);

/// A term or an atom as an expression of its own.
Expr to_expr(const Term& term);
/// FloorDiv, Mod, Min or Max of two expressions.
Expr apply(AtomKind kind, const Expr& a, const Expr& b);

/// Symbols print as names[id] where there is one, else as s0, s1, ...; loop variables as i0, i1, ...
std::string to_string(const Expr& e, std::span<const std::string> names = {});
std::string to_string(const Shape& shape, std::span<const std::string> names = {});

}  // namespace snugrt::sym
