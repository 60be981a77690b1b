// Proofs of inequalities, and the operations that depend on order.
#include <algorithm>

#include "base/error.h"
#include "sym/atom.h"
#include "sym/transform.h"

namespace snugrt::sym {
namespace {

// Proves e >= 0 by replacing one atom after another with its worst case.
class Prover {
 public:
  bool prove(const Expr& e) {
    const Range range = e.range();
    if (range.min >= 0) return true;
    if (range.max < 0 || --steps_left_ < 0) return false;
    const AtomRef atom = next_atom(e);
    if (!atom) return false;

    std::vector<Term> with;
    std::vector<Term> without;
    for (Term term : e.terms()) {
      const auto count = std::erase_if(term.factors, [&](const AtomRef& factor) { return same(factor, atom); });
      if (count > 1) return false;
      (count == 1 ? with : without).push_back(std::move(term));
    }
    const Expr scale = Expr::sum(std::move(with), 0);
    const Expr rest = Expr::sum(std::move(without), e.offset());
    if (prove(scale)) return prove_at_extreme(*atom, scale, rest, true);
    return prove(-scale) && prove_at_extreme(*atom, scale, rest, false);
  }

 private:
  // Atoms that hold variables go first, as their bounds may cancel against the sizes.
  static AtomRef next_atom(const Expr& e) {
    AtomRef best;
    int best_rank = 0;
    for (const Term& term : e.terms()) {
      for (const AtomRef& atom : term.factors) {
        const int rank = atom->is_symbol()                                  ? 0
                         : atom->is_variable()                              ? 2
                         : has_variables(atom->a) || has_variables(atom->b) ? 3
                                                                            : 1;
        if (rank > best_rank) std::tie(best, best_rank) = std::tie(atom, rank);
      }
    }
    return best;
  }

  bool prove_at_extreme(const Atom& atom, const Expr& scale, const Expr& rest, bool lowest) {
    const auto at = [&](const Expr& value) { return prove(plain_sum(scale * value, rest)); };
    switch (atom.kind) {
      case AtomKind::Loop:
      case AtomKind::Data: return at(lowest ? 0 : atom.a - 1);
      case AtomKind::Mod: return proves_non_negative(atom.b) && at(lowest ? 0 : atom.b - 1);
      case AtomKind::Min: return lowest ? at(atom.a) && at(atom.b) : at(atom.a) || at(atom.b);
      case AtomKind::Max: return lowest ? at(atom.a) || at(atom.b) : at(atom.a) && at(atom.b);
      default: break;
    }
    if (!proves_non_negative(atom.b)) return false;
    if (lowest && atom.range.min >= 0 && at(atom.range.min)) return true;
    // The quotient lies in [(a - b + 1) / b, a / b]. The sum is whole, so it need only exceed -1.
    const Expr numerator = lowest ? plain_sum(atom.a, -atom.b) + 1 : atom.a;
    return prove(plain_sum(scale * numerator, (rest + 1) * atom.b) - 1);
  }

  int steps_left_ = 48;
};

bool known_less_equal(const Expr& a, const Expr& b) {
  if (a.range().max <= b.range().min) return true;
  const auto huge = [](const Expr& e) { return e.offset() > kMaxSize << 20 || e.offset() < -(kMaxSize << 20); };
  return !huge(a) && !huge(b) && proves_less_equal(a, b);
}

Expr extreme(AtomKind kind, const Expr& a, const Expr& b) {
  const bool smaller = kind == AtomKind::Min;
  if (known_less_equal(a, b)) return smaller ? a : b;
  if (known_less_equal(b, a)) return smaller ? b : a;
  // A constant goes second, where the next one can find it.
  if (a.is_constant() || (!b.is_constant() && b.hash() < a.hash())) return make_atom(kind, 0, b, a);
  const Atom* inner = a.as_atom();
  if (inner != nullptr && inner->kind == kind && inner->b.is_constant() && b.is_constant()) {
    return make_atom(kind, 0, inner->a, b);
  }
  return make_atom(kind, 0, a, b);
}

}  // namespace

bool proves_non_negative(const Expr& e) {
  if (e.range().min >= 0) return true;
  try {
    return Prover().prove(e);
  } catch (const Error&) {
    return false;  // A worst case overflowed.
  }
}

Expr min(const Expr& a, const Expr& b) { return extreme(AtomKind::Min, a, b); }
Expr max(const Expr& a, const Expr& b) { return extreme(AtomKind::Max, a, b); }

Expr less(const Expr& a, const Expr& b) {
  if (a.range().max < b.range().min) return 1;
  if (a.range().min >= b.range().max) return 0;
  // Clamping first keeps the subtraction from overflowing at INT64_MIN and INT64_MAX.
  if (b.is_constant()) return b - clamp(a, b - 1, b);
  if (a.is_constant()) return clamp(b, a, a + 1) - a;
  return clamp(b - a, 0, 1);
}

Expr equal(const Expr& a, const Expr& b) { return a == b ? 1 : 1 - max(less(a, b), less(b, a)); }

Expr select(const Expr& condition, const Expr& if_true, const Expr& if_false) {
  if (condition.is_constant()) return condition == 0 ? if_false : if_true;
  return if_false + condition * (if_true - if_false);
}

}  // namespace snugrt::sym
