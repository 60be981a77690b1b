#include "ir/views.h"

#include "sym/length.h"
#include "sym/transform.h"

namespace snugrt::ir {

int complexity(std::span<const Expr> index) {
  int leaves = 0;
  for (const Expr& e : index) {
    // Sizes pile up too: each slice of a slice adds its start.
    if (sym::is_longer_than(e, 16 * kMaxIndexComplexity)) return kMaxIndexComplexity + 1;
    sym::for_each_leaf(e, [&](const sym::Atom& atom) { leaves += atom.is_variable() ? 1 : 0; });
  }
  return leaves;
}

}  // namespace snugrt::ir
