#include "cpu/emit/regroup.h"

#include <algorithm>

#include "ir/body_builder.h"
#include "sym/shape.h"
#include "sym/transform.h"

namespace snugrt::cpu {
namespace {

using sym::Expr;

constexpr std::int64_t kMaxMembers = 63;
constexpr std::int64_t kMaxJoinedExtent = 2048;

/// Whether all that changes from row to row runs straight along the columns, and something does.
bool has_straight_rows(const ir::Body& body, int row, int column) {
  bool any = false;
  for (const ir::Instruction& access : body.instructions) {
    if (access.combines || !access.guards.empty() || access.code == ir::Code::Bound) return false;
    if (access.index.empty() || !sym::depends_on_loop(access.index[0], row)) continue;
    const std::optional<Expr> stride = sym::stride_of(access.index[0], column);
    if (stride != Expr(0) && stride != Expr(1)) return false;
    any = any || stride == Expr(1);
  }
  return any;
}

}  // namespace

std::optional<Regrouped> join_groups(const compiler::LoopKernel& kernel) {
  const bool reduces = !kernel.inner.empty();
  if (reduces ? kernel.outer.empty() || kernel.inner.size() < 2 : kernel.outer.size() < 3) return std::nullopt;
  Regrouped result{{kernel.outer, kernel.inner}};
  sym::Shape& outer = result.kernel.outer;
  sym::Shape& with_members = reduces ? result.kernel.inner : outer;
  const std::int64_t members = with_members.back().constant().value_or(0);
  with_members.pop_back();
  const std::int64_t groups = outer.back().constant().value_or(0);
  if (members < 2 || members > kMaxMembers || groups < 2 || groups > kMaxJoinedExtent / members) return std::nullopt;
  outer.back() = groups * members;

  sym::Shape extents = outer;
  extents.insert(extents.end(), result.kernel.inner.begin(), result.kernel.inner.end());
  std::vector<Expr> variables = sym::loop_variables(extents);
  const int column = static_cast<int>(outer.size()) - 1;
  variables.push_back(variables[column] % members);
  variables[column] = variables[column] / members;
  ir::BodyBuilder builder;
  builder.splice(kernel.body, variables);
  result.kernel.body = builder.finish();
  if (!has_straight_rows(result.kernel.body, reduces ? static_cast<int>(extents.size()) - 1 : column - 1, column))
    return std::nullopt;
  result.fold = reduces ? members : 1;
  return result;
}

}  // namespace snugrt::cpu
