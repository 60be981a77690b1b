#include "cpu/emit/assembler.h"

#include <bit>
#include <utility>

#include "base/error.h"
#include "sym/transform.h"

namespace snugrt::cpu {
namespace {

/// The first of `links`, or one that does the work of the first few.
Link take_link(std::span<const Link>& links, const Bytecode& code) {
  std::size_t next = 0;
  const auto take = [&](LinkCode wanted, ValueId* operand = nullptr) {
    if (next == links.size() || links[next].code != wanted) return false;
    if (operand != nullptr && code.instructions[links[next].operand].span != Span::Single) return false;
    if (operand != nullptr) *operand = links[next].operand;
    ++next;
    return true;
  };
  Link link;
  bool joined = false;
  if (take(LinkCode::ToReal)) {
    link.code = LinkCode::Dequantize;
    take(LinkCode::Sub, &link.zero_point);
    joined = take(LinkCode::Mul, &link.operand);
  } else if (take(LinkCode::Div, &link.operand) && take(LinkCode::Round)) {
    link.code = LinkCode::Quantize;
    take(LinkCode::Add, &link.zero_point);
    joined = take(LinkCode::AtLeast, &link.low) && take(LinkCode::AtMost, &link.high) && take(LinkCode::ToWhole);
  }
  if (!joined) link = links.front();
  links = links.subspan(joined ? next : 1);
  return link;
}

}  // namespace

ScalarId Assembler::step(ScalarCode code, std::int32_t a, std::int32_t b, std::int32_t c) {
  const auto [entry, is_new] =
      steps_.try_emplace({static_cast<std::int32_t>(code), a, b, c}, static_cast<ScalarId>(steps_.size()));
  if (is_new)
    (code == ScalarCode::Load ? code_.launch_steps : code_.block_steps).push_back({code, entry->second, a, b, c});
  return entry->second;
}

ScalarId Assembler::scalar(const sym::Atom& atom) {
  if (atom.kind == sym::AtomKind::Loop) return step(ScalarCode::Variable, atom.id);
  invariant(!atom.is_leaf(), "a scalar of a block depends on data");
  const ScalarId a = scalar(atom.a);
  const ScalarId b = scalar(atom.b);
  switch (atom.kind) {
    case sym::AtomKind::FloorDiv: return step(ScalarCode::FloorDiv, a, b);
    case sym::AtomKind::Mod: return step(ScalarCode::Mod, a, b);
    case sym::AtomKind::Min: return step(ScalarCode::Min, a, b);
    default: return step(ScalarCode::Max, a, b);
  }
}

ScalarId Assembler::scalar(const Expr& value) {
  if (!sym::has_variables(value)) return step(ScalarCode::Load, launch_.parameter(value));
  if (const sym::Atom* atom = value.as_atom()) return scalar(*atom);
  if (const auto known = scalars_.find(value); known != scalars_.end()) return known->second;

  std::vector<sym::Term> fixed;
  for (const sym::Term& term : value.terms()) {
    if (!sym::has_variables(sym::to_expr(term))) fixed.push_back(term);
  }
  ScalarId sum = scalar(Expr::sum(std::move(fixed), value.offset()));
  for (const sym::Term& term : value.terms()) {
    Expr coefficient = term.coefficient;
    std::vector<ScalarId> factors;
    for (const sym::AtomRef& factor : term.factors) {
      if (sym::has_variables(Expr(factor))) {
        factors.push_back(scalar(*factor));
      } else {
        coefficient *= Expr(factor);
      }
    }
    if (factors.empty()) continue;
    ScalarId product = scalar(coefficient);
    for (std::size_t i = 1; i < factors.size(); ++i) {
      product = step(ScalarCode::MultiplyAdd, product, factors[i], scalar(Expr(0)));
    }
    sum = step(ScalarCode::MultiplyAdd, product, factors[0], sum);
  }
  return scalars_[value] = sum;
}

ValueId Assembler::add(const Instruction& instruction) {
  code_.instructions.push_back(instruction);
  return static_cast<ValueId>(code_.instructions.size()) - 1;
}

ValueId Assembler::add(Instruction instruction, std::span<const Address> addresses) {
  instruction.address = static_cast<std::int32_t>(code_.addresses.size());
  instruction.address_count = static_cast<std::int32_t>(addresses.size());
  code_.addresses.insert(code_.addresses.end(), addresses.begin(), addresses.end());
  return add(instruction);
}

ValueId Assembler::constant(ir::Number number, DType type) {
  return filled(Opcode::Constant, number, type, Span::Single);
}

ValueId Assembler::total(ir::Number start, DType type, Span span) { return filled(Opcode::Total, start, type, span); }

ValueId Assembler::filled(Opcode code, ir::Number number, DType type, Span span) {
  const std::int64_t bits =
      type == DType::F32 ? std::bit_cast<std::uint32_t>(static_cast<float>(number.real())) : number.bits;
  return add({.bits = std::bit_cast<std::array<std::byte, 8>>(bits), .code = code, .span = span, .type = type});
}

ValueId Assembler::convert(ValueId value, DType from, DType to) {
  return add({.code = Opcode::Convert, .span = span(value), .type = to, .from = from, .a = value});
}

ValueId Assembler::spread(ValueId value, Span to, Opcode code) {
  if (value == kNone || span(value) == to || (code == Opcode::Repeat && span(value) == Span::Single)) return value;
  return add({.code = code, .span = to, .type = (*this)[value].type, .a = value});
}

ValueId Assembler::compute(Instruction instruction) {
  instruction.span = span(instruction.a) | span(instruction.b) | span(instruction.c);
  for (ValueId* operand : {&instruction.a, &instruction.b, &instruction.c}) {
    *operand = spread(*operand, instruction.span, Opcode::Repeat);
  }
  return add(instruction);
}

bool Assembler::can_extend(ValueId value, Span span) const {
  const Instruction& last = (*this)[value];
  const ValueId section = code_.section_ends.empty() ? 0 : code_.section_ends.back();
  return value >= section && last.code == Opcode::Chain && (last.span | span) == last.span;
}

ValueId Assembler::chain(ValueId value, Link link, DType type, bool extends) {
  Instruction result{.code = Opcode::Chain, .span = span(value) | span(link.operand), .type = type, .a = value};
  if (extends) {
    take_links(result);
  } else {
    result.a = spread(value, result.span, Opcode::Repeat);
    result.link = static_cast<std::int32_t>(chains_.size());
    chains_.emplace_back();
  }
  chains_[result.link].push_back({link.code, spread(link.operand, result.span, Opcode::Repeat)});
  ++result.link_count;
  return add(result);
}

void Assembler::take_links(Instruction& instruction) {
  const Instruction taken = std::exchange(code_.instructions[instruction.a], {.code = Opcode::Nothing});
  instruction.a = taken.a;
  instruction.link = taken.link;
  instruction.link_count = taken.link_count;
}

void Assembler::end_section() { code_.section_ends.push_back(static_cast<std::int32_t>(code_.instructions.size())); }

Bytecode Assembler::finish(ValueId result) && {
  end_section();
  code_.result = result;
  for (Instruction& instruction : code_.instructions) {
    if (instruction.link_count == 0) continue;
    std::span<const Link> links =
        chains_[std::exchange(instruction.link, static_cast<std::int32_t>(code_.links.size()))];
    while (!links.empty()) code_.links.push_back(take_link(links, code_));
    instruction.link_count = static_cast<std::int32_t>(code_.links.size()) - instruction.link;
  }
  return std::move(code_);
}

}  // namespace snugrt::cpu
