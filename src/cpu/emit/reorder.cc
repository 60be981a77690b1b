#include "cpu/emit/reorder.h"

#include <algorithm>

#include "ir/body_builder.h"
#include "sym/shape.h"
#include "sym/transform.h"

namespace snugrt::cpu {
namespace {

using sym::Expr;

constexpr std::int64_t kMaxMembers = 63;
constexpr std::int64_t kMaxJoinedExtent = 2048;
/// A shorter row does not make a block by itself.
constexpr std::int64_t kMinLoneRow = 224;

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

/// The loop variables on which any index from data depends, as bits.
std::uint64_t variables_of_data_indices(const ir::Body& body) {
  std::vector<std::uint64_t> variables(body.size());
  std::uint64_t result = 0;
  for (ir::Reg reg = 0; reg < body.size(); ++reg) {
    ir::for_each_operand(body[reg], [&](ir::Reg operand) { variables[reg] |= variables[operand]; });
    for (const Expr& index : body[reg].index) {
      sym::for_each_leaf(index, [&](const sym::Atom& atom) {
        if (atom.kind == sym::AtomKind::Loop) variables[reg] |= std::uint64_t{1} << atom.id;
      });
    }
    if (body[reg].code == ir::Code::Bound) result |= variables[reg];
  }
  return result;
}

ir::Body renumbered(const ir::Body& body, std::span<const Expr> variables) {
  ir::BodyBuilder builder;
  builder.splice(body, variables);
  return builder.finish();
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
  result.kernel.body = renumbered(kernel.body, variables);
  if (!has_straight_rows(result.kernel.body, reduces ? static_cast<int>(extents.size()) - 1 : column - 1, column))
    return std::nullopt;
  result.fold = reduces ? members : 1;
  return result;
}

std::optional<compiler::LoopKernel> reuse_row_indices(const compiler::LoopKernel& kernel, int row) {
  const int column = static_cast<int>(kernel.outer.size()) - 1;
  const bool combines = std::ranges::any_of(kernel.body.instructions, &ir::Instruction::combines);
  if (!kernel.inner.empty() || combines || row < 1 || row != column - 1 ||
      variables_of_data_indices(kernel.body) != std::uint64_t{1} << row ||
      kernel.outer[column].constant().value_or(0) < kMinLoneRow || kernel.outer[row - 1].constant().value_or(0) < 4) {
    return std::nullopt;
  }
  sym::Shape outer = kernel.outer;
  std::swap(outer[row - 1], outer[row]);
  std::vector<Expr> variables = sym::loop_variables(outer);
  std::swap(variables[row - 1], variables[row]);
  return compiler::LoopKernel{outer, {}, renumbered(kernel.body, variables)};
}

}  // namespace snugrt::cpu
