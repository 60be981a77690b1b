#include "sym/length.h"

namespace snugrt::sym {
namespace {

bool fits(const Expr& e, int& atoms_left) {
  for (const Term& term : e.terms()) {
    for (const AtomRef& atom : term.factors) {
      if (--atoms_left < 0) return false;
      if (!atom->is_leaf() && !(fits(atom->a, atoms_left) && fits(atom->b, atoms_left))) return false;
    }
  }
  return true;
}

}  // namespace

bool is_longer_than(const Expr& e, int atoms) { return !fits(e, atoms); }

}  // namespace snugrt::sym
