#include <fmt/core.h>

#include "sym/transform.h"

namespace snugrt::sym {
namespace {

std::string atom_to_string(const Atom& atom, std::span<const std::string> names) {
  if (atom.is_symbol()) {
    const bool named = static_cast<std::size_t>(atom.id) < names.size() && !names[atom.id].empty();
    return named ? names[atom.id] : fmt::format("s{}", atom.id);
  }
  if (atom.is_variable()) return fmt::format("{}{}", atom.kind == AtomKind::Loop ? "i" : "%", atom.id);
  if (atom.kind == AtomKind::Min || atom.kind == AtomKind::Max) {
    return fmt::format("{}({}, {})", atom.kind == AtomKind::Min ? "min" : "max", to_string(atom.a, names),
                       to_string(atom.b, names));
  }
  const auto operand = [&](const Expr& e) {
    return e.is_constant() || e.as_atom() != nullptr ? to_string(e, names) : "(" + to_string(e, names) + ")";
  };
  return fmt::format("({} {} {})", operand(atom.a), atom.kind == AtomKind::Mod ? "%" : "//", operand(atom.b));
}

}  // namespace

std::string to_string(const Expr& e, std::span<const std::string> names) {
  std::string text;
  const auto append = [&](std::int64_t coefficient, const std::string& factors) {
    std::string digits = std::to_string(coefficient);
    if (coefficient < 0) digits.erase(0, 1);
    text += coefficient < 0 ? (text.empty() ? "-" : " - ") : (text.empty() ? "" : " + ");
    text += factors.empty() ? digits : digits == "1" ? factors : digits + "*" + factors;
  };
  for (const Term& term : e.terms()) {
    std::string factors;
    for (const AtomRef& factor : term.factors) factors += (factors.empty() ? "" : "*") + atom_to_string(*factor, names);
    append(term.coefficient, factors);
  }
  if (e.offset() != 0 || text.empty()) append(e.offset(), "");
  return text;
}

std::string to_string(const Shape& shape, std::span<const std::string> names) {
  std::string text;
  for (const Expr& extent : shape) text += (text.empty() ? "" : ", ") + to_string(extent, names);
  return "[" + text + "]";
}

}  // namespace snugrt::sym
