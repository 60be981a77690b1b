#include "cpu/emit/addressing.h"

#include "sym/transform.h"

namespace snugrt::cpu {

using sym::AtomKind;

Span Addressing::span(const Expr& e) const {
  Span result = Span::Single;
  sym::for_each_leaf(e, [&](const sym::Atom& atom) {
    if (atom.kind == AtomKind::Data) result = result | assembler_.span(data_(atom.id));
    if (atom.kind == AtomKind::Loop && atom.id == axes_.row) result = result | Span::Rows;
    if (atom.kind == AtomKind::Loop && atom.id == axes_.column) result = result | Span::Columns;
  });
  return result;
}

bool Addressing::is_scalar(const Expr& e) const { return !sym::has_kind(e, AtomKind::Data) && span(e) == Span::Single; }

ValueId Addressing::combine(Opcode code, ir::Op op, ValueId a, ValueId b) {
  if (a == kNone) return b;
  return assembler_.compute({.code = code, .type = DType::I64, .from = DType::I64, .op = op, .a = a, .b = b});
}

Addressing::Factors Addressing::split(const sym::Term& term) const {
  Factors factors{term.coefficient};
  for (const sym::AtomRef& factor : term.factors) {
    if (is_scalar(Expr(factor))) {
      factors.scalar *= Expr(factor);
    } else {
      factors.varying.push_back(factor);
    }
  }
  return factors;
}

Address Addressing::address(const Expr& e) {
  std::vector<sym::Term> base;
  Expr row_stride;
  Expr column_stride;
  Address result;
  for (const sym::Term& term : e.terms()) {
    const auto [coefficient, varying] = split(term);
    if (varying.empty() || (varying.size() == 1 && varying[0]->kind == AtomKind::Loop)) {
      base.push_back(term);
      if (!varying.empty()) (varying[0]->id == axes_.row ? row_stride : column_stride) += coefficient;
    } else {
      const ValueId value = term_lanes(term);
      ValueId& table = has_columns(assembler_.span(value)) ? result.by_lane : result.by_row;
      table = combine(Opcode::Apply, ir::Op::Add, table, value);
    }
  }
  result.base = assembler_.scalar(Expr::sum(std::move(base), e.offset()));
  result.row_stride = assembler_.scalar(row_stride);
  result.column_stride = assembler_.scalar(column_stride);
  return result;
}

ValueId Addressing::term_lanes(const sym::Term& term) {
  const Expr whole = sym::to_expr(term);
  if (term.factors.size() == 1 && term.coefficient == 1) return lanes(whole);
  if (const auto known = lanes_.find(whole); known != lanes_.end()) return known->second;
  const auto [coefficient, varying] = split(term);
  ValueId product = kNone;
  for (const sym::AtomRef& factor : varying)
    product = combine(Opcode::Apply, ir::Op::Mul, product, lanes(Expr(factor)));
  if (coefficient != 1) product = combine(Opcode::Apply, ir::Op::Mul, product, lanes(coefficient));
  return lanes_[whole] = product;
}

ValueId Addressing::atom_lanes(const sym::Atom& atom) {
  if (atom.kind == AtomKind::Data) return data_(atom.id);
  const ValueId a = lanes(atom.a);
  const ValueId b = lanes(atom.b);
  switch (atom.kind) {
    case AtomKind::FloorDiv: return combine(Opcode::FloorDiv, {}, a, b);
    case AtomKind::Mod: return combine(Opcode::Mod, {}, a, b);
    case AtomKind::Min: return combine(Opcode::Apply, ir::Op::Min, a, b);
    default: return combine(Opcode::Apply, ir::Op::Max, a, b);
  }
}

ValueId Addressing::lanes(const Expr& e) {
  if (const auto known = lanes_.find(e); known != lanes_.end()) return known->second;
  const sym::Atom* atom = e.as_atom();
  ValueId value = kNone;
  if (e.is_constant()) {
    value = assembler_.constant(ir::Number::of_integer(e.offset()), DType::I64);
  } else if (atom != nullptr && atom->kind != AtomKind::Loop && !is_scalar(e)) {
    value = atom_lanes(*atom);
  } else {
    const Address where = address(e);
    value = assembler_.add({.code = Opcode::Index, .span = span(e), .type = DType::I64}, {&where, 1});
  }
  return lanes_[e] = value;
}

}  // namespace snugrt::cpu
