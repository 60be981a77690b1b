#include "cpu/emit/narrowing.h"

#include <numeric>

namespace snugrt::cpu {
namespace {

using ir::Code;

/// Whether it is `op` of something and a float constant that `stored` can hold.
bool is_limit(const ir::Body& body, const ir::Instruction& step, ir::Op op, DType stored) {
  if (step.code != Code::Apply || step.op != op || step.type != DType::F32) return false;
  const ir::Instruction& limit = body[step.args[1]];
  if (limit.code != Code::Constant) return false;
  const ir::Number whole = ir::convert(limit.number, DType::F32, DType::I32);
  return ir::narrow(whole, stored) == whole;
}

bool is_needless(const ir::Body& body, const ir::Instruction& narrowing) {
  if (narrowing.code != Code::Narrow || narrowing.type != DType::I32) return false;
  const ir::Instruction& conversion = body[narrowing.args[0]];
  if (conversion.code != Code::Convert) return false;
  const ir::Instruction& upper = body[conversion.args[0]];
  return is_limit(body, upper, ir::Op::Min, narrowing.stored) &&
         is_limit(body, body[upper.args[0]], ir::Op::Max, narrowing.stored);
}

}  // namespace

ir::Body without_needless_narrowing(ir::Body body) {
  std::vector<ir::Reg> replacements(body.size());
  std::iota(replacements.begin(), replacements.end(), 0);
  for (ir::Reg reg = 0; reg < body.size(); ++reg) {
    ir::Instruction& step = body.instructions[reg];
    for (ir::Reg& operand : step.args) operand = operand < 0 ? operand : replacements[operand];
    if (reg == body.result || !is_needless(body, step)) continue;
    replacements[reg] = step.args[0];
    step = {};
  }
  return body;
}

}  // namespace snugrt::cpu
