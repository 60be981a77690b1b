#include "cpu/emit/epilogue.h"

#include <bit>
#include <cmath>

#include "cpu/emit/lower_body.h"
#include "sym/transform.h"

namespace snugrt::cpu {
namespace {

using ir::Reg;

/// Follows the sum through the body for as long as each value has one use, and that is the head's next step.
class HeadMatcher {
 public:
  HeadMatcher(const ir::Body& body, LaunchBuilder& launch) : body_(body), launch_(launch), users_(body.size()) {
    for (Reg reg = 0; reg < body.size(); ++reg) {
      if (body[reg].code == ir::Code::Accumulator) sum_ = reg;
      stores_ += body[reg].code == ir::Code::Store ? 1 : 0;
      ir::for_each_operand(body[reg], [&](Reg operand) { users_[operand].push_back(reg); });
    }
  }

  /// The register that the head computes.
  Reg sum() const { return sum_; }

  bool take_addend(ViewCode<2>& addend) {
    const ir::Instruction* load = other_operand(ir::Op::Add);
    return load != nullptr && load->code == ir::Code::Load && as_rows(*load, addend) && advance();
  }

  bool take_limit(ir::Op op, std::uint32_t& bits) {
    const ir::Instruction* limit = other_operand(op);
    if (limit == nullptr || limit->code != ir::Code::Constant || std::isnan(limit->number.real())) return false;
    bits = std::bit_cast<std::uint32_t>(static_cast<float>(limit->number.real()));
    return advance();
  }

  bool take_store(ViewCode<2>& output) {
    const ir::Instruction* store = only_user();
    return store != nullptr && store->code == ir::Code::Store && stores_ == 1 && !store->combines &&
           as_rows(*store, output);
  }

 private:
  const ir::Instruction* only_user() const {
    return sum_ >= 0 && users_[sum_].size() == 1 ? &body_[users_[sum_][0]] : nullptr;
  }

  const ir::Instruction* other_operand(ir::Op op) const {
    const ir::Instruction* user = only_user();
    if (user == nullptr || user->code != ir::Code::Apply || user->op != op) return nullptr;
    return &body_[user->args[user->args[0] == sum_ ? 1 : 0]];
  }

  bool advance() {
    sum_ = users_[sum_][0];
    return true;
  }

  /// Whether the access is to F32 rows, contiguous and evenly spaced.
  bool as_rows(const ir::Instruction& access, ViewCode<2>& view) {
    const Expr& index = access.index[0];
    if (access.stored != DType::F32 || !access.guards.empty() || sym::has_kind(index, sym::AtomKind::Data))
      return false;
    sym::Shape strides;
    for (int variable = 0; variable < 3; ++variable) {
      const std::optional<Expr> stride = sym::stride_of(index, variable);
      if (!stride || sym::has_variables(*stride)) return false;
      strides.push_back(*stride);
    }
    if (strides[2] != 1) return false;
    view = launch_.view<2>(launch_.argument(access.slot), sym::substitute_loops(index, sym::Shape(3, 0)), strides);
    return true;
  }

  const ir::Body& body_;
  LaunchBuilder& launch_;
  std::vector<std::vector<Reg>> users_;
  Reg sum_ = -1;
  int stores_ = 0;
};

}  // namespace

EpilogueCode lower_epilogue(const ir::Body& body, LaunchBuilder& launch) {
  EpilogueCode code;
  HeadMatcher matcher(body, launch);
  if (matcher.take_addend(code.head.addends[0])) matcher.take_addend(code.head.addends[1]);
  matcher.take_limit(ir::Op::Max, code.head.low_bits);
  matcher.take_limit(ir::Op::Min, code.head.high_bits);
  if (matcher.take_store(code.head.output)) return code;

  ir::Body rest = body;
  if (matcher.sum() >= 0) rest.instructions[matcher.sum()] = {.code = ir::Code::Accumulator};
  code.rest = lower_resident(rest, {1, 2}, kNoInner, launch);
  return code;
}

}  // namespace snugrt::cpu
