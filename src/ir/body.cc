#include "ir/body.h"

#include <algorithm>

#include "base/mix.h"
#include "sym/transform.h"

namespace snugrt::ir {
namespace {

void for_each_leaf(const Instruction& instruction, const std::function<void(const sym::Atom&)>& visit) {
  for (const Expr& e : instruction.index) sym::for_each_leaf(e, visit);
  for (const Expr& e : instruction.guards) sym::for_each_leaf(e, visit);
}

void renumber(std::vector<Expr>& exprs, const std::vector<Reg>& new_reg) {
  for (Expr& e : exprs) {
    if (!sym::has_kind(e, sym::AtomKind::Data)) continue;
    e = sym::substitute(e, [&](const sym::Atom& atom) {
      return atom.kind == sym::AtomKind::Data ? std::optional(sym::data_variable(new_reg[atom.id], atom.a))
                                              : std::nullopt;
    });
  }
}

}  // namespace

std::uint64_t hash(const Instruction& instruction) {
  const auto& [a, b, c] = instruction.args;
  std::uint64_t result =
      mix(instruction.code, instruction.type, instruction.op, a, b, c, instruction.slot, instruction.number.bits);
  for (const Expr& e : instruction.index) result = mix(result, e.hash());
  return result;
}

void for_each_operand(const Instruction& instruction, const std::function<void(Reg)>& visit) {
  for (const Reg arg : instruction.args) {
    if (arg >= 0) visit(arg);
  }
  for_each_leaf(instruction, [&](const sym::Atom& atom) {
    if (atom.kind == sym::AtomKind::Data) visit(atom.id);
  });
}

Body without_dead_code(const Body& body) {
  std::vector<bool> live(body.size());
  for (Reg reg = body.size(); reg-- > 0;) {
    if (reg == body.result || body[reg].code == Code::Store) live[reg] = true;
    if (live[reg]) for_each_operand(body[reg], [&](Reg operand) { live[operand] = true; });
  }
  if (std::find(live.begin(), live.end(), false) == live.end()) return body;
  Body result;
  std::vector<Reg> new_reg(body.size(), -1);
  for (Reg reg = 0; reg < body.size(); ++reg) {
    if (!live[reg]) continue;
    new_reg[reg] = result.size();
    Instruction& copy = result.instructions.emplace_back(body[reg]);
    for (Reg& arg : copy.args) arg = arg < 0 ? arg : new_reg[arg];
    renumber(copy.index, new_reg);
    renumber(copy.guards, new_reg);
  }
  result.result = body.result < 0 ? -1 : new_reg[body.result];
  return result;
}

std::vector<Placement> place(const Body& body, int first_inner) {
  std::vector<Placement> placements(body.size());
  for (Reg reg = 0; reg < body.size(); ++reg) {
    Placement& own = placements[reg];
    for_each_leaf(body[reg], [&](const sym::Atom& atom) {
      own.varying = own.varying || (atom.kind == sym::AtomKind::Loop && atom.id >= first_inner);
    });
    for_each_operand(body[reg], [&](Reg operand) {
      own = {own.varying || placements[operand].varying, std::max(own.stage, placements[operand].stage)};
    });
    if (body[reg].code == Code::Reduce) own = {false, own.stage + 1};
  }
  return placements;
}

}  // namespace snugrt::ir
