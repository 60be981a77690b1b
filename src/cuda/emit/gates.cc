#include "cuda/emit/gates.h"

#include <algorithm>
#include <array>

namespace snugrt::cuda {
namespace {

using ir::Op;
using ir::Reg;

bool applies(const ir::Instruction& step, Op op) { return step.code == ir::Code::Apply && step.op == op; }

std::optional<double> constant_in(const ir::Instruction& step) {
  return step.code == ir::Code::Constant ? std::optional(step.number.real()) : std::nullopt;
}

/// The x in `reg` = 1 + x.
std::optional<Reg> plus_one(const ir::Body& body, Reg reg) {
  const ir::Instruction& sum = body[reg];
  for (int side = 0; applies(sum, Op::Add) && side < 2; ++side) {
    if (constant_in(body[sum.args[side]]) == 1.0) return sum.args[1 - side];
  }
  return std::nullopt;
}

/// Moves a constant factor or divisor of the operand into the scale, if its powers are sure to be ordinary floats.
Gate with_scale(const ir::Body& body, Gate gate) {
  const ir::Instruction& step = body[gate.operand];
  if (!applies(step, Op::Mul) && !applies(step, Op::Div)) return gate;
  const double number = constant_in(body[step.args[1]]).value_or(0);
  if (number < 0.1 || number > 10) return gate;
  return {gate.value, gate.op, step.args[0], step.op == Op::Mul ? number : 1 / number};
}

}  // namespace

std::optional<Gate> as_gate(const ir::Body& body, Reg reg) {
  for (int side = 0; applies(body[reg], Op::Mul) && side < 2; ++side) {
    const ir::Instruction& inner = body[body[reg].args[side]];
    if (!applies(inner, Op::Mul)) continue;
    std::array factors{body[reg].args[1 - side], inner.args[0], inner.args[1]};
    std::ranges::sort(factors);
    do {
      const std::optional<Reg> curve = plus_one(body, factors[1]);
      if (constant_in(body[factors[0]]) != 0.5 || !curve) continue;
      const ir::Instruction& step = body[*curve];
      if (applies(step, Op::Erf) || applies(step, Op::Tanh))
        return with_scale(body, {factors[2], step.op, step.args[0]});
    } while (std::ranges::next_permutation(factors).found);
  }
  return std::nullopt;
}

}  // namespace snugrt::cuda
