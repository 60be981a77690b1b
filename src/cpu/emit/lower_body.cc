#include "cpu/emit/lower_body.h"

#include <algorithm>

#include "base/error.h"
#include "sym/transform.h"

namespace snugrt::cpu {
namespace {

using ir::Reg;

class BodyLowering {
 public:
  BodyLowering(const ir::Body& body, BlockAxes axes, int first_inner, LaunchBuilder& launch)
      : body_(body),
        launch_(launch),
        assembler_(launch),
        addressing_(assembler_, axes, [this](Reg reg) { return values_[reg]; }),
        placements_(ir::place(body, first_inner)),
        values_(body.size(), kNone),
        totals_(body.size(), kNone),
        uses_(body.size()) {
    for (const ir::Instruction& instruction : body.instructions)
      ir::for_each_operand(instruction, [&](Reg reg) { ++uses_[reg]; });
    if (body.result >= 0) ++uses_[body.result];
    for (const auto& [variable, span] : {std::pair(axes.row, Span::Rows), std::pair(axes.column, Span::Columns)}) {
      if (variable == kNone) continue;
      block_span_ = block_span_ | span;
      if (variable < first_inner) outer_span_ = outer_span_ | span;
    }
  }

  Bytecode resident() && {
    std::vector<Reg> roots = stores();
    if (body_.result >= 0) roots.push_back(body_.result);
    lower_needed(roots, [](Reg) { return true; });
    const ValueId result = body_.result < 0 ? kNone : assembler_.broadcast(value(body_.result), block_span_);
    return std::move(assembler_).finish(result);
  }

  /// Whatever varies is computed again in each pass that needs it. All that varies is stored in the last pass, so that
  /// a kernel that works in place has by then read what it overwrites.
  Bytecode streamed() && {
    std::vector<std::vector<Reg>> passes;
    std::vector<Reg> row_stores;
    std::vector<Reg> varying_stores;
    const auto reach = [&](int pass) { passes.resize(std::max<std::size_t>(passes.size(), pass + 1)); };
    for (Reg reg = 0; reg < body_.size(); ++reg) {
      const auto [varying, stage] = placements_[reg];
      if (body_[reg].code == ir::Code::Reduce) {
        reach(stage - 1);
        passes[stage - 1].push_back(reg);
      } else if (body_[reg].code == ir::Code::Store) {
        if (varying) reach(stage);
        (varying ? varying_stores : row_stores).push_back(reg);
      }
    }
    for (const Reg store : varying_stores) passes.back().push_back(store);

    for (const std::vector<Reg>& roots : passes) {
      lower_needed(roots, [&](Reg reg) { return !placements_[reg].varying && body_[reg].code != ir::Code::Reduce; });
      for (const Reg root : roots) {
        if (body_[root].code == ir::Code::Reduce) start_total(root);
      }
      end_section();
      lower_needed(roots, [](Reg) { return true; });
      end_section();
    }
    lower_needed(row_stores, [](Reg) { return true; });
    return std::move(assembler_).finish();
  }

 private:
  std::vector<Reg> stores() const {
    std::vector<Reg> result;
    for (Reg reg = 0; reg < body_.size(); ++reg) {
      if (body_[reg].code == ir::Code::Store) result.push_back(reg);
    }
    return result;
  }

  void end_section() {
    assembler_.end_section();
    addressing_.forget();
    is_pass_ = !is_pass_;
    for (Reg reg = 0; reg < body_.size(); ++reg) {
      if (placements_[reg].varying) values_[reg] = kNone;
    }
  }

  /// Lowers, in the body's order but with the stores last, what `roots` need that is not at hand and is `wanted`.
  template <typename Wanted>
  void lower_needed(const std::vector<Reg>& roots, Wanted wanted) {
    std::vector<bool> needed(body_.size());
    for (const Reg root : roots) needed[root] = true;
    for (Reg reg = body_.size() - 1; reg >= 0; --reg) {
      needed[reg] = needed[reg] && values_[reg] == kNone;
      if (needed[reg]) ir::for_each_operand(body_[reg], [&](Reg operand) { needed[operand] = true; });
    }
    for (const bool storing : {false, true}) {
      for (Reg reg = 0; reg < body_.size(); ++reg) {
        if (needed[reg] && (body_[reg].code == ir::Code::Store) == storing && wanted(reg)) values_[reg] = lower(reg);
      }
    }
  }

  /// Loads and narrowings stay in their stored type until something computes with them, so copies never convert.
  ValueId value(Reg reg) {
    if (reg < 0) return kNone;
    const ValueId raw = values_[reg];
    const DType held = assembler_[raw].type;
    const bool from_memory = body_[reg].code == ir::Code::Load || body_[reg].code == ir::Code::Narrow;
    const bool any_byte = held == DType::Bool && assembler_[raw].code == Opcode::Load;
    if (!from_memory || (held == body_[reg].type && !any_byte)) return raw;
    const ValueId wide = assembler_.convert(raw, held, body_[reg].type);
    if (!is_pass_ || placements_[reg].varying) values_[reg] = wide;
    return wide;
  }

  ValueId stored_value(Reg reg, DType stored) {
    if (assembler_[values_[reg]].type == stored && bit_width(stored) >= 8) return values_[reg];
    const ValueId wide = value(reg);
    return stored == body_[reg].type ? wide : assembler_.convert(wide, body_[reg].type, stored);
  }

  void start_total(Reg reg) {
    const ir::Instruction& source = body_[reg];
    totals_[reg] = assembler_.constant(ir::identity(source.op, source.type), source.type, outer_span_);
  }

  /// An index from data is clamped into its extent, and that is still out of range if the extent is zero.
  static std::vector<Expr> guards_of(const ir::Instruction& source) {
    std::vector<Expr> guards = source.guards;
    if (source.code == ir::Code::Bound) return guards;
    sym::for_each_leaf(source.index[0], [&](const sym::Atom& atom) {
      if (atom.kind != sym::AtomKind::Data || sym::has_variables(atom.a) || sym::proves_less(0, atom.a)) return;
      if (std::find(guards.begin(), guards.end(), atom.a - 1) == guards.end()) guards.push_back(atom.a - 1);
    });
    return guards;
  }

  /// Widens the instruction's span to cover its index and guards.
  ValueId add_access(Instruction instruction, const ir::Instruction& source) {
    std::vector<Expr> expressions = guards_of(source);
    expressions.insert(expressions.begin(), source.index[0]);
    std::vector<Address> addresses;
    for (const Expr& e : expressions) {
      instruction.span = instruction.span | addressing_.span(e);
      addresses.push_back(addressing_.address(e));
    }
    if (instruction.a != kNone) instruction.a = assembler_.broadcast(instruction.a, instruction.span);
    return assembler_.add(instruction, addresses);
  }

  ValueId lower_load(const ir::Instruction& source) {
    const compiler::Argument& argument = launch_.argument(source.slot);
    return add_access({.code = Opcode::Load,
                       .type = source.stored,
                       .may_lend = !argument.written,
                       .target = launch_.buffer(argument)},
                      source);
  }

  ValueId lower_store(Reg reg) {
    const ir::Instruction& source = body_[reg];
    const Reg operand = source.args[0];
    return add_access({.code = source.combines ? Opcode::Combine : Opcode::Store,
                       .span = placements_[reg].varying ? block_span_ : outer_span_,
                       .type = source.stored,
                       .from = body_[operand].type,
                       .op = source.op,
                       .a = source.combines ? value(operand) : stored_value(operand, source.stored),
                       .target = launch_.buffer(launch_.argument(source.slot))},
                      source);
  }

  ValueId lower_reduce(Reg reg) {
    const ir::Instruction& source = body_[reg];
    const ValueId block = assembler_.broadcast(value(source.args[0]), block_span_);
    if (totals_[reg] == kNone) start_total(reg);
    assembler_.add({.code = Opcode::Reduce,
                    .span = outer_span_,
                    .type = source.type,
                    .op = source.op,
                    .a = block,
                    .b = totals_[reg]});
    return totals_[reg];
  }

  /// An operand that only this operation uses is computed in the same loop.
  ValueId lower_apply(const ir::Instruction& source) {
    const auto [a, b, c] = source.args;
    const Instruction plain{.code = Opcode::Apply,
                            .type = source.type,
                            .from = body_[a].type,
                            .op = source.op,
                            .a = value(a),
                            .b = value(b),
                            .c = value(c)};
    if (source.type == DType::F32 && can_pair(source.op)) {
      const bool commutes = source.op == ir::Op::Add || source.op == ir::Op::Mul;
      const auto is_first = [&](Reg reg, ValueId other) {
        return uses_[reg] == 1 && body_[reg].code == ir::Code::Apply && assembler_.can_extend(values_[reg], other);
      };
      if (is_first(a, plain.b)) return assembler_.extend(plain.a, source.op, plain.b);
      if (commutes && is_first(b, plain.a)) return assembler_.extend(plain.b, source.op, plain.a);
    }
    return assembler_.compute(plain);
  }

  ValueId lower(Reg reg) {
    const ir::Instruction& source = body_[reg];
    const auto [a, b, c] = source.args;
    switch (source.code) {
      case ir::Code::Constant: return assembler_.constant(source.number, source.type);
      case ir::Code::Index: return addressing_.lanes(source.index[0]);
      case ir::Code::Load: return lower_load(source);
      case ir::Code::Store: return lower_store(reg);
      case ir::Code::Reduce: return lower_reduce(reg);
      case ir::Code::Convert: return assembler_.convert(value(a), body_[a].type, source.type);
      case ir::Code::Bitcast: return value(a);
      case ir::Code::Narrow: return stored_value(a, source.stored);
      case ir::Code::Accumulator: return assembler_.add({.code = Opcode::Accumulator, .span = Span::Full});
      case ir::Code::Bound: {
        const ValueId index = value(a);
        return add_access({.code = Opcode::Bound,
                           .span = assembler_.span(index),
                           .type = DType::I64,
                           .a = index,
                           .target = source.slot},
                          source);
      }
      case ir::Code::Apply: return lower_apply(source);
    }
    fail("a kernel holds an unknown instruction");
  }

  const ir::Body& body_;
  LaunchBuilder& launch_;
  Assembler assembler_;
  Addressing addressing_;
  std::vector<ir::Placement> placements_;
  std::vector<ValueId> values_;
  std::vector<ValueId> totals_;
  std::vector<int> uses_;
  Span block_span_ = Span::Single;
  Span outer_span_ = Span::Single;
  bool is_pass_ = false;  ///< The section may not run at all, so later ones cannot use its values.
};

}  // namespace

Bytecode lower_resident(const ir::Body& body, BlockAxes axes, int first_inner, LaunchBuilder& launch) {
  return BodyLowering(body, axes, first_inner, launch).resident();
}

Bytecode lower_streamed(const ir::Body& body, BlockAxes axes, int first_inner, LaunchBuilder& launch) {
  return BodyLowering(body, axes, first_inner, launch).streamed();
}

}  // namespace snugrt::cpu
