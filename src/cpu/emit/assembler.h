#pragma once

#include <map>
#include <span>
#include <unordered_map>

#include "cpu/emit/launch_builder.h"

namespace snugrt::cpu {

/// Appends instructions and scalar steps.
class Assembler {
 public:
  explicit Assembler(LaunchBuilder& launch) : launch_(launch) {}

  const Instruction& operator[](ValueId id) const { return code_.instructions[id]; }
  Span span(ValueId id) const { return id == kNone ? Span::Single : (*this)[id].span; }

  /// An expression of symbols and loop variables, at the block's first point.
  ScalarId scalar(const Expr& value);

  ValueId add(const Instruction& instruction);
  /// The first address is the instruction's own, and the rest are its guards.
  ValueId add(Instruction instruction, std::span<const Address> addresses);
  ValueId constant(ir::Number number, DType type);
  ValueId total(ir::Number start, DType type, Span span);
  ValueId convert(ValueId value, DType from, DType to);
  /// Apply, FloorDiv or Mod. It fills in the span, and repeats the operands to match.
  ValueId compute(Instruction instruction);
  /// Whether `value` is a Chain that could go on to an operand of this span without doing its work more often.
  bool can_extend(ValueId value, Span span) const;
  /// A Chain of `value` and `link` that gives `type`. With `extends`, it takes over the links of `value`, which nothing
  /// else may use.
  ValueId chain(ValueId value, Link link, DType type, bool extends);
  /// Moves the Chain that is the instruction's first operand into the instruction.
  void take_links(Instruction& instruction);
  /// `value` with a lane of its own at each point of `span`.
  ValueId broadcast(ValueId value, Span span) { return spread(value, span, Opcode::Broadcast); }

  void end_section();
  Bytecode finish(ValueId result = kNone) &&;

 private:
  ScalarId scalar(const sym::Atom& atom);
  ScalarId step(ScalarCode code, std::int32_t a, std::int32_t b = kNone, std::int32_t c = kNone);
  ValueId filled(Opcode code, ir::Number number, DType type, Span span);
  ValueId spread(ValueId value, Span span, Opcode code);

  LaunchBuilder& launch_;
  Bytecode code_;
  /// Until the end, Instruction::link is a position here, so that chains can grow.
  std::vector<std::vector<Link>> chains_;
  std::unordered_map<Expr, ScalarId, ExprHash> scalars_;
  std::map<std::array<std::int32_t, 4>, ScalarId> steps_;
};

}  // namespace snugrt::cpu
