#include "ir/e4m3.h"

namespace snugrt::ir {
namespace {

/// Whether `reg` is computed as `wanted` is in `pattern`, with one and the same `operand` for its Accumulator.
bool matches(const Body& body, Reg reg, const Body& pattern, Reg wanted, Reg& operand) {
  if (pattern[wanted].code == Code::Accumulator) {
    if (operand < 0) operand = reg;
    return operand == reg;
  }
  Instruction step = body[reg];
  step.args = pattern[wanted].args;
  if (step != pattern[wanted]) return false;
  for (std::size_t i = 0; i < step.args.size() && step.args[i] >= 0; ++i) {
    if (!matches(body, body[reg].args[i], pattern, step.args[i], operand)) return false;
  }
  return true;
}

}  // namespace

// Adding 2^20 times the number's own power of two makes the float adder round it to three bits of mantissa, which end
// up lowest in the sum.
Scalar encode_e4m3_in_range(const Scalar& x) {
  constexpr int kExponentMask = 0x7f800000;
  constexpr int kLeastExponent = 127 - 6;  // Below 2^-6 the spacing stays the same.
  constexpr int kNan = 0x7f;
  BodyBuilder& body = x.builder();
  const Scalar bits = body.bitcast(x, DType::I32);
  const Scalar shifter = max(bits & kExponentMask, kLeastExponent << 23) + (20 << 23);
  const Scalar sum = body.bitcast(abs(x) + body.bitcast(shifter, DType::F32), DType::I32);
  const Scalar code = ((sum + (sum >> 20) - ((kLeastExponent + 20) << 3)) & 0x7f) | ((bits >> 24) & 0x80);
  return select(not_equal(x, x), kNan, code);
}

Body with_rounding_e4m3_stores(Body body) {
  static const Body kEncoding = [] {
    BodyBuilder builder;
    return builder.finish(encode_e4m3_in_range(builder.accumulator()));
  }();
  bool changed = false;
  for (Instruction& store : body.instructions) {
    if (store.code != Code::Store || store.stored != DType::F8E4M3FN || store.combines) continue;
    Reg code = store.args[0];
    while (body[code].code == Code::Narrow && body[code].stored == store.stored) code = body[code].args[0];
    Reg number = -1;
    if (!matches(body, code, kEncoding, kEncoding.result, number) || body[number].type != DType::F32) continue;
    store.args[0] = number;
    store.type = DType::F32;
    changed = true;
  }
  return changed ? without_dead_code(body) : body;
}

}  // namespace snugrt::ir
