#pragma once

#include <map>
#include <span>
#include <unordered_map>

#include "cpu/emit/launch_builder.h"

namespace snugrt::cpu {

/// Appends instructions and scalar steps, and gives the finished code its storage.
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
  ValueId constant(ir::Number number, DType type, Span span = Span::Single);
  ValueId convert(ValueId value, DType from, DType to);
  /// Apply, Pair, FloorDiv or Mod. It fills in the span, and repeats the operands to match.
  ValueId compute(Instruction instruction);
  /// Whether `first` could become a Pair with `other` as its last operand.
  bool can_extend(ValueId first, ValueId other) const;
  /// Makes that Pair. Nothing else may use `first`.
  ValueId extend(ValueId first, ir::Op then, ValueId other);
  /// `value` with a lane of its own at each point of `span`.
  ValueId broadcast(ValueId value, Span span) { return spread(value, span, Opcode::Broadcast); }

  void end_section();
  Bytecode finish(ValueId result = kNone) &&;

 private:
  ScalarId scalar(const sym::Atom& atom);
  ScalarId step(ScalarCode code, std::int32_t a, std::int32_t b = kNone, std::int32_t c = kNone);
  ValueId spread(ValueId value, Span span, Opcode code);

  LaunchBuilder& launch_;
  Bytecode code_;
  std::unordered_map<Expr, ScalarId, ExprHash> scalars_;
  std::map<std::array<std::int32_t, 4>, ScalarId> steps_;
};

}  // namespace snugrt::cpu
