#include "cpu/emit/padding.h"

#include <algorithm>

namespace snugrt::cpu {
namespace {

using ir::Code;

/// Whether the condition is false only where one of the guards fails.
bool restates_guards(const ir::Body& body, ir::Reg condition, const std::vector<sym::Expr>& guards, int& budget) {
  const ir::Instruction& test = body[condition];
  if (test.code != Code::Apply || --budget < 0) return false;
  if (test.op == ir::Op::And) {
    return restates_guards(body, test.args[0], guards, budget) && restates_guards(body, test.args[1], guards, budget);
  }
  if (test.op != ir::Op::LessEqual) return false;
  const ir::Instruction& zero = body[test.args[0]];
  const ir::Instruction& guard = body[test.args[1]];
  return zero.code == Code::Constant && zero.number.integer() == 0 && guard.code == Code::Index &&
         std::find(guards.begin(), guards.end(), guard.index[0]) != guards.end();
}

}  // namespace

std::vector<bool> merge_padding(ir::Body& body) {
  std::vector<bool> fills(body.size());
  for (ir::Reg reg = 0; reg < body.size(); ++reg) {
    const ir::Instruction& select = body[reg];
    if (select.code != Code::Apply || select.op != ir::Op::Select) continue;
    ir::Instruction load = body[select.args[0]];
    const ir::Instruction& fill = body[select.args[1]];
    int budget = 2 * static_cast<int>(load.guards.size());
    if (load.code != Code::Load || fills[select.args[0]] || fill.code != Code::Constant ||
        ir::narrow(fill.number, load.stored) != fill.number ||
        !restates_guards(body, select.args[2], load.guards, budget)) {
      continue;
    }
    load.number = fill.number;
    body.instructions[reg] = std::move(load);
    fills[reg] = true;
  }
  return fills;
}

}  // namespace snugrt::cpu
