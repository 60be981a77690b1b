#include "cuda/emit/body_printer.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/error.h"
#include "cuda/emit/gates.h"
#include "sym/transform.h"

namespace snugrt::cuda {
namespace {

using ir::Code;
using ir::Instruction;
using ir::Reg;

std::string as_last_argument(const std::string& condition) { return condition.empty() ? "" : ", " + condition; }

bool needs_data(const Instruction& access) {
  const auto has_data = [](const Expr& e) { return sym::has_kind(e, sym::AtomKind::Data); };
  return has_data(access.index[0]) || std::ranges::any_of(access.guards, has_data);
}

bool is_exponent(const ir::Body& body, Reg reg) {
  return std::ranges::any_of(body.instructions, [&](const Instruction& user) {
    return user.code == Code::Apply && user.op == ir::Op::Exp && user.args[0] == reg;
  });
}

}  // namespace

std::vector<Reg> registers_with(const ir::Body& body, Code code) {
  std::vector<Reg> found;
  for (Reg reg = 0; reg < body.size(); ++reg) {
    if (body[reg].code == code) found.push_back(reg);
  }
  return found;
}

std::vector<bool> derived_from(const ir::Body& body, const std::function<bool(const Instruction&)>& is_source) {
  std::vector<bool> derived(body.size());
  for (Reg reg = 0; reg < body.size(); ++reg) {
    bool found = is_source(body[reg]);
    ir::for_each_operand(body[reg], [&](Reg operand) { found = found || derived[operand]; });
    derived[reg] = found;
  }
  return derived;
}

std::vector<Reg> direct_loads(const ir::Body& body, std::span<const Argument> arguments, bool constants) {
  std::vector<Reg> loads = registers_with(body, Code::Load);
  std::erase_if(loads,
                [&](Reg reg) { return needs_data(body[reg]) || arguments[body[reg].slot].constant != constants; });
  return loads;
}

BodyPrinter::BodyPrinter(IndexPrinter& index, std::span<const Argument> arguments, const ir::Body& body,
                         std::vector<Point> points, bool half_result)
    : index_(index),
      source_(index.source()),
      arguments_(arguments),
      body_(body),
      points_(std::move(points)),
      accuracy_(needed_accuracy(body, half_result)),
      values_(body.size()),
      fetched_(body.size()) {}

Expr BodyPrinter::at_point(const Expr& e, int point) {
  return sym::substitute(e, [&](const sym::Atom& atom) -> std::optional<Expr> {
    if (atom.kind == sym::AtomKind::Loop) return points_[point].at[atom.id];
    if (atom.kind == sym::AtomKind::Data) return index_.variable(values(atom.id)[point], atom.a);
    return std::nullopt;
  });
}

std::string BodyPrinter::condition_at(const Instruction& instruction, int point, const std::string& also) {
  std::vector<Expr> guards;
  for (const Expr& guard : instruction.guards) guards.push_back(at_point(guard, point));
  // An index into an empty axis clamps to zero, which is still out of range.
  sym::for_each_leaf(instruction.index[0], [&](const sym::Atom& atom) {
    if (atom.kind == sym::AtomKind::Data) guards.push_back(atom.a - 1);
  });
  const std::string& active = points_[point].active;
  return index_.holds(guards, active.empty() || also.empty() ? active + also : active + " && " + also);
}

std::vector<BodyPrinter::Access> BodyPrinter::accesses(const Instruction& instruction, const std::string& also) {
  struct Group {
    Expr base;
    std::string condition;
    std::map<std::int64_t, std::vector<int>> points_by_offset;
  };
  std::vector<Group> groups;
  for (int point = 0; point < std::ssize(points_); ++point) {
    std::string condition = condition_at(instruction, point, also);
    if (condition == "false") continue;
    const Expr offset = at_point(instruction.index[0], point);
    const Expr base = offset - offset.offset();
    auto group =
        std::ranges::find_if(groups, [&](const Group& g) { return g.condition == condition && g.base == base; });
    if (group == groups.end()) group = groups.insert(group, {base, std::move(condition)});
    group->points_by_offset[offset.offset()].push_back(point);
  }

  const int widest = instruction.combines ? 1 : kVectorBytes / static_cast<int>(size_of(instruction.stored));
  const std::string pointer = source_.pointer(arguments_[instruction.slot]);
  std::vector<Access> merged;
  for (const auto& [base, condition, points_by_offset] : groups) {
    const std::string base_address = source_.let("auto", fmt::format("{} + {}", pointer, index_(base)));
    for (auto next = points_by_offset.begin(); next != points_by_offset.end();) {
      const std::int64_t first = next->first;
      int adjacent = 1;
      while (adjacent < widest && points_by_offset.contains(first + adjacent)) ++adjacent;
      int width = alignment_of(base + first, widest);
      while (width > adjacent) width /= 2;
      Access access{base_address, fmt::format("{} + {}", base_address, index_(first)), condition};
      for (int i = 0; i < width; ++i) access.points_by_element.push_back((next++)->second);
      merged.push_back(std::move(access));
    }
  }
  return merged;
}

void BodyPrinter::compute_addresses(std::span<const Reg> regs) {
  std::vector<std::string> bases;
  for (const Reg reg : regs) {
    if (needs_data(body_[reg])) continue;
    for (const Access& access : accesses(body_[reg], {})) {
      if (std::ranges::find(bases, access.base) == bases.end()) bases.push_back(access.base);
    }
  }
  constexpr std::size_t kMostAddresses = 16;  // Each takes two registers.
  bases.resize(std::min(bases.size(), kMostAddresses));
  for (const std::string& base : bases) source_.line("snug::compute_now({});", base);
}

const std::vector<BodyPrinter::Element>& BodyPrinter::fetch(Reg load) {
  if (!fetched_[load].empty()) return fetched_[load];
  std::vector<Element> elements(points_.size());
  for (const Access& access : accesses(body_[load], {})) {
    const int width = static_cast<int>(access.points_by_element.size());
    const std::string pack = source_.let(
        "auto", fmt::format("snug::load<{}>({}{})", width, access.address, as_last_argument(access.condition)));
    for (int position = 0; position < width; ++position) {
      for (const int point : access.points_by_element[position]) elements[point] = {pack, width, position};
    }
  }
  return fetched_[load] = std::move(elements);
}

const std::vector<std::string>& BodyPrinter::values(Reg reg) {
  if (values_[reg].empty()) {
    std::vector<std::string> computed;
    for (int point = 0; point < std::ssize(points_); ++point) computed.push_back(compute(reg, point));
    values_[reg] = std::move(computed);
  }
  return values_[reg];
}

std::string BodyPrinter::compute(Reg reg, int point) {
  const Instruction& instruction = body_[reg];
  const auto let = [&](const std::string& text) { return source_.let(register_name(instruction.type), text); };
  const auto operand = [&] { return values(instruction.args[0])[point]; };
  switch (instruction.code) {
    case Code::Constant: return spell_number(instruction.number, instruction.type);
    case Code::Index: return let(index_(at_point(instruction.index[0], point)));
    case Code::Load: {
      const Element& element = fetch(reg)[point];
      if (element.pack.empty()) return spell_number({}, instruction.type);
      return let(spell_loaded(fmt::format("{}[{}]", element.pack, element.position), instruction.stored));
    }
    case Code::Apply: return let(compute_apply(reg, point));
    case Code::Convert: return let(spell_convert(operand(), body_[instruction.args[0]].type, instruction.type));
    case Code::Bitcast: return let(spell_bitcast(operand(), instruction.type));
    case Code::Narrow: return let(spell_narrow(operand(), instruction.stored));
    case Code::Bound: {
      const std::string value = operand();
      const std::string extent = index_(at_point(instruction.index[0], point));
      const std::string_view type = IndexPrinter::type_below(instruction.index[0]);
      if (instruction.slot < 0) return source_.let(type, fmt::format("snug::clamp_index({}, {})", value, extent));
      const std::string matters = condition_at(instruction, point, {});
      return source_.let(
          type, fmt::format("snug::check_index({}, {}, {}, {}, {})", value, extent, matters.empty() ? "true" : matters,
                            source_.fault_word(), source_.opaque_int32(instruction.slot + 1)));
    }
    default: invariant(false, "accumulators and reductions are defined before they are used"); return {};
  }
}

std::string BodyPrinter::compute_apply(Reg reg, int point) {
  const Instruction& instruction = body_[reg];
  const bool is_rough = instruction.type == DType::F32 && accuracy_[reg] == Accuracy::Rough;
  if (const std::optional<Gate> gate = is_rough ? as_gate(body_, reg) : std::nullopt) {
    const std::string& value = values(gate->value)[point];
    return fmt::format("{} * snug::rough::{}_gate({}, {:.8e}F)", value, gate->op == ir::Op::Erf ? "erf" : "tanh",
                       values(gate->operand)[point], gate->scale);
  }
  std::vector<std::string> operands;
  for (int i = 0; i < ir::info(instruction.op).arity; ++i) {
    const Instruction& operand = body_[instruction.args[i]];
    const std::string& value = values(instruction.args[i])[point];
    operands.push_back(operand.code == Code::Bound ? fmt::format("i64({})", value) : value);
  }
  const DType type = body_[instruction.args[0]].type;
  // A softmax subtracts the largest of its rounded scores. Fused with the product that made a score, the difference
  // would keep that rounding's error, and for a large mask its exponential is zero or infinite.
  if (instruction.op == ir::Op::Sub && is_exponent(body_, reg)) {
    return fmt::format("__{}sub_rn({}, {})", type == DType::F64 ? 'd' : 'f', operands[0], operands[1]);
  }
  if (instruction.op == ir::Op::Div && is_rough) {
    const Instruction& divisor = body_[instruction.args[1]];
    const double size = std::abs(divisor.number.real());
    if (divisor.code == Code::Constant && size > 1e-30 && size < 1e30) {
      return fmt::format("{} * (1.0F / {})", operands[0], operands[1]);
    }
  }
  return spell_op(instruction.op, type, operands, accuracy_[reg]);
}

Reg BodyPrinter::stored_register(const Instruction& store) const {
  const Instruction& value = body_[store.args[0]];
  const bool rounds_twice = value.code == Code::Narrow && value.stored == store.stored && !store.combines;
  return rounds_twice ? value.args[0] : store.args[0];
}

void BodyPrinter::store(std::span<const Reg> stores, const std::string& condition) {
  std::vector<std::vector<Access>> planned;
  for (const Reg reg : stores) {
    values(stored_register(body_[reg]));
    planned.push_back(accesses(body_[reg], condition));
  }
  for (std::size_t i = 0; i < stores.size(); ++i) {
    const Instruction& store = body_[stores[i]];
    const Reg value = stored_register(store);
    for (const Access& access : planned[i]) {
      if (store.combines) {
        print_combining_store(store, access);
        continue;
      }
      std::string list;
      for (const std::vector<int>& points : access.points_by_element) {
        list += (list.empty() ? "" : ", ") + spell_stored(values(value)[points.back()], store.stored);
      }
      source_.line("snug::store_{}({}, {{{}}}{});", rounds_to_e4m3(store) ? "e4m3" : "global", access.address, list,
                   as_last_argument(access.condition));
    }
  }
}

void BodyPrinter::print_combining_store(const Instruction& store, const Access& access) {
  const DType type = ir::register_type(store.stored);
  const std::string guard = access.condition.empty() ? "" : fmt::format("if ({}) ", access.condition);
  for (const int point : access.points_by_element[0]) {
    const std::string& value = values(store.args[0])[point];
    if (store.op == ir::Op::Add &&
        (store.stored == DType::F32 || store.stored == DType::F64 || store.stored == DType::I32)) {
      source_.line("{}atomicAdd({}, {});", guard, access.address, value);
      continue;
    }
    const std::string combined =
        fmt::format("{}({}, {})", spell_combiner(store.op, type), spell_loaded("old", store.stored), value);
    source_.line("{}snug::update({}, [&](auto old) {{ return {}; }});", guard, access.address,
                 spell_stored(combined, store.stored));
  }
}

}  // namespace snugrt::cuda
