#include "ir/body_builder.h"

#include <algorithm>
#include <limits>

#include "base/error.h"
#include "ir/simplify.h"
#include "sym/transform.h"

namespace snugrt::ir {
namespace {

void tidy_guards(std::vector<Expr>& guards) {
  std::erase_if(guards, sym::proves_non_negative);
  std::sort(guards.begin(), guards.end(), [](const Expr& a, const Expr& b) { return a.hash() < b.hash(); });
  guards.erase(std::unique(guards.begin(), guards.end()), guards.end());
}

bool takes_guards(const Instruction& instruction) {
  return instruction.code == Code::Load || instruction.code == Code::Store ||
         (instruction.code == Code::Bound && instruction.slot >= 0);
}

}  // namespace

BodyBuilder& Scalar::builder() const {
  invariant(builder_ != nullptr, "a plain number was used as a register");
  return *builder_;
}

DType Scalar::type() const { return builder_ != nullptr ? (*builder_)[reg_].type : real_ ? DType::F64 : DType::I64; }

Scalar BodyBuilder::add(Instruction instruction) {
  tidy_guards(instruction.guards);
  if (const std::optional<Scalar> simpler = simplify(*this, instruction)) return *simpler;
  return append(std::move(instruction));
}

Scalar BodyBuilder::append(Instruction instruction) {
  if (instruction.code != Code::Store) {
    const std::uint64_t key = hash(instruction);
    for (auto [found, end] = by_hash_.equal_range(key); found != end; ++found) {
      if (body_[found->second] == instruction) return {*this, found->second};
    }
    by_hash_.emplace(key, body_.size());
  }
  body_.instructions.push_back(std::move(instruction));
  return {*this, body_.size() - 1};
}

Scalar BodyBuilder::constant(Number number, DType type) {
  return append({.code = Code::Constant, .type = type, .number = number});
}

Scalar BodyBuilder::index(const Expr& value) {
  return add({.code = Code::Index, .type = DType::I64, .index = {value}});
}

Scalar BodyBuilder::holds(std::span<const Expr> guards) {
  Scalar all = constant({1}, DType::Bool);
  for (const Expr& guard : guards) all = all & (index(guard) >= 0);
  return all;
}

Scalar BodyBuilder::load(int slot, DType stored, std::vector<Expr> index, std::vector<Expr> guards) {
  return add({.code = Code::Load,
              .type = register_type(stored),
              .stored = stored,
              .slot = slot,
              .index = std::move(index),
              .guards = std::move(guards)});
}

Scalar BodyBuilder::accumulator() { return append({.code = Code::Accumulator}); }

Scalar BodyBuilder::apply(Op op, std::span<const Scalar> operands) {
  const OpInfo& row = info(op);
  invariant(operands.size() == row.arity, "a scalar operation has the wrong number of operands");
  const std::span<const Scalar> values = operands.first(op == Op::Select ? 2 : operands.size());
  const auto in_register = std::find_if(values.begin(), values.end(), [](const Scalar& x) { return x.reg() >= 0; });
  const bool any_real = std::any_of(values.begin(), values.end(), [](const Scalar& x) { return x.real_; });
  const DType type = in_register != values.end() ? in_register->type() : any_real ? DType::F32 : DType::I64;
  check(!(is_float(type) ? row.float_spelling : row.integer_spelling).empty(), "{} is not defined for {}", row.name,
        name_of(type));

  Instruction instruction{.code = Code::Apply, .type = row.returns_bool ? DType::Bool : type, .op = op};
  for (std::size_t position = 0; position < operands.size(); ++position) {
    const DType wanted = position < values.size() ? type : DType::Bool;
    const Scalar& operand = operands[position];
    check(operand.reg() < 0 || operand.type() == wanted, "{} got {} where it needs {}", row.name,
          name_of(operand.type()), name_of(wanted));
    instruction.args[position] = convert(operand, wanted).reg();
  }
  return add(std::move(instruction));
}

Scalar BodyBuilder::convert(const Scalar& value, DType dtype) {
  const DType type = register_type(dtype);
  if (value.reg() < 0) return constant(ir::convert(value.number_, value.type(), type), type);
  return add({.code = Code::Convert, .type = type, .args = {value.reg(), -1, -1}});
}

Scalar BodyBuilder::narrow(const Scalar& value, DType stored) {
  const Scalar converted = convert(value, stored);
  return add({.code = Code::Narrow, .type = converted.type(), .stored = stored, .args = {converted.reg(), -1, -1}});
}

Scalar BodyBuilder::bitcast(const Scalar& value, DType type) {
  invariant(value.reg() >= 0 && register_type(type) == type && size_of(type) == size_of(value.type()),
            "a bitcast changes the size");
  return add({.code = Code::Bitcast, .type = type, .args = {value.reg(), -1, -1}});
}

Expr BodyBuilder::bound(const Scalar& value, const Expr& extent, int slot, std::vector<Expr> guards) {
  return bound_as_index(add({.code = Code::Bound,
                             .type = DType::I64,
                             .args = {convert(value, DType::I64).reg(), -1, -1},
                             .slot = slot,
                             .index = {extent},
                             .guards = std::move(guards)})
                            .reg());
}

Expr BodyBuilder::bound_as_index(Reg reg) const {
  const Instruction& instruction = body_[reg];
  if (instruction.code == Code::Bound) return sym::data_variable(reg, instruction.index[0]);
  return instruction.code == Code::Index ? instruction.index[0] : instruction.number.integer();
}

Expr BodyBuilder::checked_index(const Scalar& value, const Expr& extent, std::vector<Expr> guards) {
  return bound(value, extent, 0, std::move(guards));
}

Expr BodyBuilder::clamped_index(const Scalar& value, const Expr& extent) { return bound(value, extent, -1, {}); }

std::optional<Expr> BodyBuilder::as_index(const Scalar& value) const {
  if (is_float(value.type()) || value.type() == DType::U64) return std::nullopt;
  if (value.reg() < 0) return value.number_.integer();
  const Instruction& instruction = body_[value.reg()];
  if (instruction.code == Code::Constant) return instruction.number.integer();
  if (instruction.code == Code::Index) return instruction.index[0];
  if (instruction.code != Code::Convert || body_[instruction.args[0]].code != Code::Index) return std::nullopt;

  const Expr& wide = body_[instruction.args[0]].index[0];
  const sym::Range range = wide.range();
  if (instruction.type == DType::Bool) {
    if (sym::has_variables(wide)) return std::nullopt;
    return range.min >= 0 && range.max <= 1 ? wide : 1 - sym::equal(wide, 0);
  }
  // A model that does its shape arithmetic in int32 takes it not to wrap.
  using Limits = std::numeric_limits<std::int32_t>;
  const bool fits = range.min >= Limits::min() && range.max <= Limits::max();
  return fits || !sym::has_variables(wide) ? std::optional(wide) : std::nullopt;
}

std::optional<Scalar> BodyBuilder::splice(const Body& body, std::span<const Expr> variables,
                                          std::span<const Expr> guards, const Hook& hook) {
  std::vector<Reg> new_reg(body.size(), -1);
  const auto translate = [&](const sym::Atom& atom) -> std::optional<Expr> {
    if (atom.kind == sym::AtomKind::Data) return bound_as_index(new_reg[atom.id]);
    if (atom.kind != sym::AtomKind::Loop) return std::nullopt;
    invariant(static_cast<std::size_t>(atom.id) < variables.size(), "a spliced body has an unbound loop variable");
    return variables[atom.id];
  };
  for (Reg reg = 0; reg < body.size(); ++reg) {
    Instruction copy = body[reg];
    for (Reg& arg : copy.args) arg = arg < 0 ? arg : new_reg[arg];
    for (std::vector<Expr>* exprs : {&copy.index, &copy.guards}) {
      for (Expr& e : *exprs) e = sym::has_variables(e) ? sym::substitute(e, translate) : e;
    }
    if (takes_guards(copy)) copy.guards.insert(copy.guards.end(), guards.begin(), guards.end());
    const bool hooked = hook && (takes_guards(copy) || copy.code == Code::Accumulator || copy.code == Code::Reduce);
    const std::optional<Scalar> answer = hooked ? hook(copy) : std::nullopt;
    new_reg[reg] = answer ? answer->reg() : add(std::move(copy)).reg();
  }
  return body.result < 0 ? std::nullopt : std::optional(Scalar(*this, new_reg[body.result]));
}

Body BodyBuilder::finish(std::optional<Scalar> result) const {
  return without_dead_code({body_.instructions, result ? result->reg() : -1});
}

Scalar apply(Op op, std::initializer_list<Scalar> operands) {
  const Scalar* in_register =
      std::find_if(operands.begin(), operands.end(), [](const Scalar& x) { return x.reg() >= 0; });
  invariant(in_register != operands.end(), "a scalar operation has only plain numbers");
  return in_register->builder().apply(op, std::span(operands.begin(), operands.end()));
}

}  // namespace snugrt::ir
