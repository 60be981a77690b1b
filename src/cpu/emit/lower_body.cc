#include "cpu/emit/lower_body.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "base/error.h"
#include "cpu/emit/narrowing.h"
#include "cpu/emit/padding.h"
#include "sym/transform.h"

namespace snugrt::cpu {
namespace {

using ir::Reg;

/// With `reversed`, the chain's value is the second operand.
std::optional<LinkCode> link_for(ir::Op op, DType type, bool reversed, bool other_may_be_nan) {
  if (type == DType::I32 && op == ir::Op::Add) return LinkCode::AddWhole;
  if (type == DType::I32 && op == ir::Op::Sub && !reversed) return LinkCode::SubWhole;
  if (type != DType::F32) return std::nullopt;
  switch (op) {
    case ir::Op::Add: return LinkCode::Add;
    case ir::Op::Sub: return reversed ? LinkCode::SubFrom : LinkCode::Sub;
    case ir::Op::Mul: return LinkCode::Mul;
    case ir::Op::Div: return reversed ? LinkCode::DivInto : LinkCode::Div;
    case ir::Op::Min: return other_may_be_nan ? LinkCode::Min : LinkCode::AtMost;
    case ir::Op::Max: return other_may_be_nan ? LinkCode::Max : LinkCode::AtLeast;
    case ir::Op::Neg: return LinkCode::Neg;
    case ir::Op::Abs: return LinkCode::Abs;
    case ir::Op::Round: return LinkCode::Round;
    case ir::Op::Exp: return LinkCode::Exp;
    case ir::Op::Log: return LinkCode::Log;
    case ir::Op::Erf: return LinkCode::Erf;
    case ir::Op::Tanh: return LinkCode::Tanh;
    case ir::Op::Sigmoid: return LinkCode::Sigmoid;
    default: return std::nullopt;
  }
}

class BodyLowering {
 public:
  BodyLowering(const ir::Body& body, BlockAxes axes, int first_inner, LaunchBuilder& launch)
      : body_(without_needless_narrowing(body)),
        fills_(merge_padding(body_)),
        launch_(launch),
        assembler_(launch),
        addressing_(assembler_, axes, [this](Reg reg) { return values_[reg]; }),
        placements_(ir::place(body_, first_inner)),
        values_(body.size(), kNone),
        totals_(body.size(), kNone),
        uses_(body.size()) {
    for (const ir::Instruction& instruction : body_.instructions)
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
    stores_last_ = roots.size() == 1 && !body_[roots[0]].combines;
    if (body_.result >= 0) roots.push_back(body_.result);
    lower_needed(roots, [](Reg) { return true; });
    const ValueId result = body_.result < 0 ? kNone : assembler_.broadcast(value(body_.result), block_span_);
    return std::move(assembler_).finish(result);
  }

  /// Whatever varies is computed again in each pass that needs it. All that varies is stored in the last pass, so that
  /// a kernel that works in place has by then read what it overwrites.
  Bytecode streamed(std::int64_t fold) && {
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
      for (const Reg root : roots) {
        if (body_[root].code == ir::Code::Reduce && fold > 1) fold_total(root, fold);
      }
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

  bool is_held_as(Reg reg, DType stored) const {
    return assembler_[values_[reg]].type == stored && bit_width(stored) >= 8;
  }

  ValueId narrowed(Reg reg, DType stored) {
    if (is_held_as(reg, stored)) return values_[reg];
    const ValueId wide = value(reg);
    return stored == body_[reg].type ? wide : assembler_.convert(wide, body_[reg].type, stored);
  }

  void start_total(Reg reg) {
    const ir::Instruction& source = body_[reg];
    totals_[reg] = assembler_.total(ir::identity(source.op, source.type), source.type, outer_span_);
  }

  void fold_total(Reg reg, std::int64_t width) {
    start_total(reg);
    values_[reg] = assembler_.add({.code = Opcode::Fold,
                                   .span = outer_span_,
                                   .type = body_[reg].type,
                                   .op = body_[reg].op,
                                   .a = values_[reg],
                                   .b = totals_[reg],
                                   .target = static_cast<std::int32_t>(width)});
  }

  /// An index from data is clamped into its extent, and that is still out of range if the extent is zero.
  static std::vector<Expr> guards_of(const ir::Instruction& source) {
    std::vector<Expr> guards = source.guards;
    if (source.code == ir::Code::Bound) return guards;
    sym::for_each_leaf(source.index[0], [&](const sym::Atom& atom) {
      if (atom.kind != sym::AtomKind::Data || sym::proves_less(0, atom.a)) return;
      if (std::find(guards.begin(), guards.end(), atom.a - 1) == guards.end()) guards.push_back(atom.a - 1);
    });
    return guards;
  }

  /// Whether `lanes`, the value of `reg`, is a chain that its one user may take over.
  bool ends_chain(Reg reg, ValueId lanes, Span span) const {
    const bool owns_lanes = body_[reg].code == ir::Code::Apply || body_[reg].code == ir::Code::Convert;
    return uses_[reg] == 1 && owns_lanes && assembler_.can_extend(lanes, span);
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
    const bool only_truncates =
        instruction.from == instruction.type || (is_integer(instruction.type) && bit_width(instruction.type) >= 8);
    if (instruction.code == Opcode::Store && only_truncates &&
        ends_chain(source.args[0], instruction.a, instruction.span)) {
      assembler_.take_links(instruction);
    } else if (instruction.a != kNone) {
      instruction.a = assembler_.broadcast(instruction.a, instruction.span);
    }
    return assembler_.add(instruction, addresses);
  }

  ValueId lower_load(Reg reg) {
    const ir::Instruction& source = body_[reg];
    const compiler::Argument& argument = launch_.argument(source.slot);
    const Loading loading = !argument.written ? Loading::Stable : stores_last_ ? Loading::Lent : Loading::Copied;
    Instruction load{.code = Opcode::Load,
                     .type = source.stored,
                     .loading = loading,
                     .fills = fills_[reg],
                     .target = launch_.buffer(argument)};
    if (fills_[reg]) ir::store_number(load.bits.data(), source.stored, source.number);
    return add_access(load, source);
  }

  ValueId lower_store(Reg reg) {
    const ir::Instruction& source = body_[reg];
    const Reg operand = source.args[0];
    const bool copies = !source.combines && is_held_as(operand, source.stored);
    return add_access({.code = source.combines ? Opcode::Combine : Opcode::Store,
                       .span = placements_[reg].varying ? block_span_ : outer_span_,
                       .type = source.stored,
                       .from = copies ? source.stored : body_[operand].type,
                       .op = source.op,
                       .a = copies ? values_[operand] : value(operand),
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

  bool may_be_nan(Reg reg) const {
    return reg < 0 || body_[reg].code != ir::Code::Constant || std::isnan(body_[reg].number.real());
  }

  ValueId lower_apply(const ir::Instruction& source) {
    const auto [a, b, c] = source.args;
    const ValueId x = value(a);
    const ValueId y = value(b);
    const bool extends = ends_chain(a, x, assembler_.span(y));
    const bool reversed = !extends && b >= 0 && ends_chain(b, y, assembler_.span(x));
    if (const auto link = link_for(source.op, source.type, reversed, may_be_nan(reversed ? a : b))) {
      return reversed ? assembler_.chain(y, {*link, x}, source.type, true)
                      : assembler_.chain(x, {*link, y}, source.type, extends);
    }
    return assembler_.compute({.code = Opcode::Apply,
                               .type = source.type,
                               .from = body_[a].type,
                               .op = source.op,
                               .a = x,
                               .b = y,
                               .c = value(c)});
  }

  ValueId lower_convert(Reg operand, DType to) {
    const DType from = body_[operand].type;
    if (size_of(from) != 4 || size_of(to) != 4) return assembler_.convert(value(operand), from, to);
    const ValueId x = starts_chain(assembler_[values_[operand]].type) ? values_[operand] : value(operand);
    const Link link{to == DType::I32 ? LinkCode::ToWhole : LinkCode::ToReal};
    return assembler_.chain(x, link, to, ends_chain(operand, x, Span::Single));
  }

  ValueId lower(Reg reg) {
    const ir::Instruction& source = body_[reg];
    const auto [a, b, c] = source.args;
    switch (source.code) {
      case ir::Code::Constant: return assembler_.constant(source.number, source.type);
      case ir::Code::Index: return addressing_.lanes(source.index[0]);
      case ir::Code::Load: return lower_load(reg);
      case ir::Code::Store: return lower_store(reg);
      case ir::Code::Reduce: return lower_reduce(reg);
      case ir::Code::Convert: return lower_convert(a, source.type);
      case ir::Code::Bitcast: return value(a);
      case ir::Code::Narrow: return narrowed(a, source.stored);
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

  ir::Body body_;
  std::vector<bool> fills_;
  LaunchBuilder& launch_;
  Assembler assembler_;
  Addressing addressing_;
  std::vector<ir::Placement> placements_;
  std::vector<ValueId> values_;
  std::vector<ValueId> totals_;
  std::vector<int> uses_;
  Span block_span_ = Span::Single;
  Span outer_span_ = Span::Single;
  bool stores_last_ = false;  ///< The only store is the last instruction.
  bool is_pass_ = false;      ///< The section may not run at all, so later ones cannot use its values.
};

}  // namespace

Bytecode lower_resident(const ir::Body& body, BlockAxes axes, int first_inner, LaunchBuilder& launch) {
  return BodyLowering(body, axes, first_inner, launch).resident();
}

Bytecode lower_streamed(const ir::Body& body, BlockAxes axes, int first_inner, std::int64_t fold,
                        LaunchBuilder& launch) {
  return BodyLowering(body, axes, first_inner, launch).streamed(fold);
}

}  // namespace snugrt::cpu
