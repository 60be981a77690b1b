#include "cuda/emit/index_printer.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>

#include "base/error.h"
#include "sym/transform.h"

namespace snugrt::cuda {
namespace {

using sym::AtomKind;

constexpr double kIntMax = std::numeric_limits<int>::max();

double magnitude_of(sym::Range range) {
  return std::max(std::abs(static_cast<double>(range.min)), std::abs(static_cast<double>(range.max)));
}

/// An equivalent guard whose coefficients share no factor, so that the points of a run print the same one.
Expr reduced(const Expr& guard) {
  std::int64_t factor = 0;
  for (const sym::Term& term : guard.terms()) factor = std::gcd(factor, term.coefficient);
  if (factor <= 1) return guard;
  return *sym::exact_quotient(guard - guard.offset(), factor) + Expr(guard.offset()) / factor;
}

}  // namespace

int alignment_of(const Expr& e, int limit) {
  auto bits = static_cast<std::uint64_t>(e.offset() | limit);
  for (const sym::Term& term : e.terms()) bits |= static_cast<std::uint64_t>(term.coefficient);
  return 1 << std::countr_zero(bits);
}

std::string_view IndexPrinter::type_below(const Expr& extent) { return extent.range().max < 1 << 30 ? "int" : "i64"; }

Expr IndexPrinter::int_variable(const std::string& name, const Expr& extent) {
  return add_variable(name, extent, true);
}

Expr IndexPrinter::variable(const std::string& name, const Expr& extent) {
  return add_variable(name, extent, type_below(extent) == "int");
}

Expr IndexPrinter::add_variable(const std::string& name, const Expr& extent, bool is_int) {
  const auto [entry, added] = by_name_.try_emplace(name + ' ' + sym::to_string(extent));
  if (added) {
    entry->second = sym::loop_variable(static_cast<int>(variables_.size()), extent);
    variables_.push_back({name, is_int});
  }
  return entry->second;
}

double IndexPrinter::magnitude(const sym::Atom& atom) const {
  const double by_range = magnitude_of(atom.range);
  switch (atom.kind) {
    case AtomKind::Loop: return variables_[atom.id].is_int ? std::min(by_range, kIntMax) : by_range;
    case AtomKind::FloorDiv:
      return std::min(by_range, std::ceil(magnitude(atom.a) / std::max<double>(1, atom.b.range().min)));
    case AtomKind::Mod:
      return sym::proves_non_negative(atom.a) && atom.b.range().min >= 0 ? std::min(by_range, magnitude(atom.a))
                                                                         : by_range;
    case AtomKind::Min:
    case AtomKind::Max: return std::min(by_range, std::max(magnitude(atom.a), magnitude(atom.b)));
    default: return by_range;
  }
}

double IndexPrinter::magnitude(const Expr& e) const {
  double sum = std::abs(static_cast<double>(e.offset()));
  for (const sym::Term& term : e.terms()) {
    double product = std::abs(static_cast<double>(term.coefficient));
    for (const sym::AtomRef& factor : term.factors) product *= std::max(1.0, magnitude(*factor));
    sum += product;
  }
  return sum;
}

bool IndexPrinter::fits_int(const Expr& e) const { return magnitude(e) <= kIntMax; }

std::string IndexPrinter::operator()(const Expr& e) {
  if (!sym::has_variables(e)) return source_.integer(e);
  std::string terms = print_terms(e - e.offset());
  if (e.offset() == 0) return terms;
  return fmt::format("({}{} + {})", fits_int(e) ? "" : "(i64)", terms, source_.integer(e.offset()));
}

std::string IndexPrinter::print_terms(const Expr& e) {
  if (const sym::Atom* atom = e.as_atom()) return print(*atom);
  const std::string_view type = fits_int(e) ? "int" : "i64";
  std::string sum;
  Expr uniform;
  for (const sym::Term& term : e.terms()) {
    Expr scale = term.coefficient;
    std::string product;
    for (const sym::AtomRef& factor : term.factors) {
      if (sym::has_variables(Expr(factor))) {
        product += product.empty() ? fmt::format("{}({})", type, print(*factor)) : " * " + print(*factor);
      } else {
        scale *= Expr(factor);
      }
    }
    if (product.empty()) {
      uniform += scale;
    } else {
      sum += (sum.empty() ? "" : " + ") + product + (scale == 1 ? "" : " * " + source_.integer(scale));
    }
  }
  if (uniform != 0) sum += " + " + source_.integer(uniform);
  return source_.let(type, sum);
}

std::string IndexPrinter::print(const sym::Atom& atom) {
  invariant(atom.kind != AtomKind::Data && !atom.is_symbol(), "data variables are replaced before printing");
  if (atom.kind == AtomKind::Loop) return variables_[atom.id].name;
  const std::string_view result = magnitude(atom) <= kIntMax ? "int" : "i64";
  if (atom.kind == AtomKind::FloorDiv || atom.kind == AtomKind::Mod) return source_.let(result, print_division(atom));
  const std::string a = (*this)(atom.a);
  const std::string b = (*this)(atom.b);
  return source_.let(result, fmt::format("{0}({1}({2}), {1}({3}))", atom.kind == AtomKind::Min ? "min" : "max",
                                         fits_int(atom.a) && fits_int(atom.b) ? "int" : "i64", a, b));
}

std::string IndexPrinter::print_division(const sym::Atom& atom) {
  const bool quotient = atom.kind == AtomKind::FloorDiv;
  const std::string a = (*this)(atom.a);
  const bool narrow = fits_int(atom.a) && fits_int(atom.b);
  const std::int64_t constant = atom.b.constant().value_or(0);
  if (constant > 0 && std::has_single_bit(static_cast<std::uint64_t>(constant))) {
    const int shift = std::countr_zero(static_cast<std::uint64_t>(constant));
    return quotient ? fmt::format("{}({}) >> {}", narrow ? "int" : "i64", a, shift)
                    : fmt::format("{} & {}", a, source_.integer(constant - 1));
  }
  if (sym::proves_non_negative(atom.a) && !sym::has_variables(atom.b) && sym::proves_non_negative(atom.b)) {
    if (constant > 0) return fmt::format("{}({}) {} {}", narrow ? "u32" : "u64", a, quotient ? '/' : '%', constant);
    return fmt::format("{}.{}({})", source_.divisor(atom.b, !fits_int(atom.a)), quotient ? "divide" : "remainder", a);
  }
  const std::string b = (*this)(atom.b);
  std::string floor = fmt::format("snug::floor_div<{}>({}, {})", narrow ? "int" : "i64", a, b);
  return quotient ? floor : fmt::format("{} - {} * {}", a, b, floor);
}

std::string IndexPrinter::holds(std::span<const Expr> guards, const std::string& also) {
  std::string condition = also;
  for (const Expr& original : guards) {
    if (sym::proves_non_negative(original)) continue;
    if (sym::proves_less(original, 0)) return "false";
    const Expr guard = reduced(original);
    const std::string test = fmt::format("{} >= {}", (*this)(guard - guard.offset()), source_.integer(-guard.offset()));
    condition += (condition.empty() ? "" : " && ") + test;
  }
  return condition == also ? also : source_.let("bool", condition);
}

}  // namespace snugrt::cuda
