#pragma once

#include <functional>
#include <unordered_map>

#include "cpu/emit/assembler.h"

namespace snugrt::cpu {

/// The loop variables that span a block. Either may be kNone.
struct BlockAxes {
  int row = kNone;
  int column = kNone;
};

/// Turns index expressions into addresses. Their affine part costs a few scalar steps a block; only the rest becomes
/// vector code, and then only along the axes that it depends on.
class Addressing {
 public:
  /// `data` gives the value of a Bound instruction.
  Addressing(Assembler& assembler, BlockAxes axes, std::function<ValueId(int)> data)
      : assembler_(assembler), axes_(axes), data_(std::move(data)) {}

  Span span(const Expr& e) const;
  Address address(const Expr& e);
  /// The expression as I64 lanes.
  ValueId lanes(const Expr& e);
  /// Drops the vector values made so far, at the end of a section.
  void forget() { lanes_.clear(); }

 private:
  struct Factors {
    Expr scalar;
    std::vector<sym::AtomRef> varying;
  };

  Factors split(const sym::Term& term) const;
  bool is_scalar(const Expr& e) const;
  ValueId term_lanes(const sym::Term& term);
  ValueId atom_lanes(const sym::Atom& atom);
  ValueId combine(Opcode code, ir::Op op, ValueId a, ValueId b);

  Assembler& assembler_;
  BlockAxes axes_;
  std::function<ValueId(int)> data_;
  std::unordered_map<Expr, ValueId, ExprHash> lanes_;
};

}  // namespace snugrt::cpu
