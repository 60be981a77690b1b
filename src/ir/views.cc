#include "ir/views.h"

#include "sym/transform.h"

namespace snugrt::ir {

int complexity(std::span<const Expr> index) {
  int leaves = 0;
  for (const Expr& e : index)
    sym::for_each_leaf(e, [&](const sym::Atom& atom) { leaves += atom.is_variable() ? 1 : 0; });
  return leaves;
}

}  // namespace snugrt::ir
