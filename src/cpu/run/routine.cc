#include "cpu/run/routine.h"

#include <algorithm>

namespace snugrt::cpu {
namespace {

bool may_alias_operand(const Instruction& instruction) {
  return instruction.code == Opcode::Broadcast || instruction.code == Opcode::Repeat;
}

bool must_always_run(const Instruction& instruction) {
  if (instruction.code == Opcode::Load) return instruction.loading != Loading::Stable;
  return !has_result(instruction.code) || instruction.code == Opcode::Accumulator || instruction.code == Opcode::Total;
}

/// By ScalarId.
std::vector<Changes> causes_of_scalars(const Bytecode& code) {
  std::vector<Changes> causes(code.scalar_count());
  for (const ScalarStep& step : code.block_steps) {
    if (step.code == ScalarCode::Variable) {
      causes[step.result] = Changes{1} << step.a;
    } else {
      causes[step.result] = causes[step.a] | causes[step.b] | (step.c == kNone ? 0 : causes[step.c]);
    }
  }
  return causes;
}

/// The last instruction that needs each value's storage.
std::vector<ValueId> last_uses(const Bytecode& code) {
  const auto count = static_cast<ValueId>(code.instructions.size());
  std::vector<ValueId> last(count);
  for (ValueId id = 0; id < count; ++id) last[id] = id;
  if (code.result != kNone) last[code.result] = count;

  for (int section = static_cast<int>(code.section_ends.size()) - 1; section >= 0; --section) {
    const ValueId begin = code.section_begin(section);
    const ValueId end = code.section_ends[section];
    for (ValueId id = end - 1; id >= begin; --id) {
      const ValueId needed_until = may_alias_operand(code.instructions[id]) ? last[id] : id;
      code.for_each_operand(id, [&](ValueId operand) {
        // A pass runs again for the next block, and then still needs what came before it.
        const bool repeats = section % 2 == 1 && operand < begin;
        last[operand] = std::max({last[operand], needed_until, repeats ? end - 1 : id});
      });
    }
  }
  return last;
}

}  // namespace

Routine::Routine(Bytecode code)
    : code_(std::move(code)), resolved_(code_.instructions.size()), requantization_(find_requantization(code_)) {
  find_functions();
  find_causes();
  assign_slots();
  if (requantization_) skip_copies_for(requantization_->store);
  for (const Instruction& instruction : code_.instructions) {
    if (instruction.span != Span::Single) cycles_per_lane_ += 0.25;
    for (const Link& link : code_.links_of(instruction))
      cycles_per_lane_ += link.code >= LinkCode::Exp || link.code == LinkCode::Quantize ? 1 : 0.125;
  }
  cycles_per_lane_ = std::max(cycles_per_lane_, code_.empty() ? 0 : 0.25);
}

int64_t Routine::block_lanes() const {
  if (requantization_ && full_slots_ <= 2) return 3072;
  return full_slots_ <= 8 ? 1024 : full_slots_ <= 32 ? 512 : 256;
}

void Routine::find_functions() {
  for (std::size_t id = 0; id < resolved_.size(); ++id) {
    const Instruction& instruction = code_.instructions[id];
    Resolved& resolved = resolved_[id];
    resolved.element_bytes = static_cast<int>(size_of(instruction.type));
    switch (instruction.code) {
      case Opcode::Apply: resolved.function = lane_operation(instruction.op, instruction.from); break;
      case Opcode::Store:
        if (instruction.from != instruction.type)
          resolved.function = lane_conversion(instruction.from, instruction.type);
        break;
      case Opcode::Convert: resolved.function = lane_conversion(instruction.from, instruction.type); break;
      case Opcode::Fold:
      case Opcode::Reduce: resolved.reduce = lane_reduction(instruction.op, instruction.type); break;
      case Opcode::Combine:
        resolved.function = lane_operation(instruction.op, instruction.from);
        resolved.widen = lane_conversion(instruction.type, instruction.from);
        resolved.narrow = lane_conversion(instruction.from, instruction.type);
        break;
      default: break;
    }
  }
}

void Routine::find_causes() {
  const std::vector<Changes> scalars = causes_of_scalars(code_);
  for (ValueId id = 0; id < std::ssize(resolved_); ++id) {
    const Instruction& instruction = code_.instructions[id];
    if (instruction.code == Opcode::Nothing || instruction.code == Opcode::Constant) continue;
    Changes& causes = resolved_[id].causes;
    // Sections take turns, so none of them can tell what has changed since it last ran.
    causes = must_always_run(instruction) || code_.section_ends.size() > 1 ? kAnything : kFirstBlock;
    if (has_rows(instruction.span)) causes |= kRowCount;
    if (has_columns(instruction.span)) causes |= kColumnCount;
    code_.for_each_operand(id, [&](ValueId operand) { causes |= resolved_[operand].causes; });
    for (const Address& address : code_.addresses_of(instruction)) {
      causes |= scalars[address.base] | scalars[address.row_stride] | scalars[address.column_stride];
    }
  }
}

/// The values that may be read in a block that did not compute them.
std::vector<bool> Routine::outlives_block() const {
  std::vector<bool> outlives(resolved_.size());
  if (code_.result != kNone) outlives[code_.result] = resolved_[code_.result].causes != kAnything;
  for (auto id = static_cast<ValueId>(resolved_.size()) - 1; id >= 0; --id) {
    const bool passes_on = outlives[id] && may_alias_operand(code_.instructions[id]);
    code_.for_each_operand(id, [&](ValueId operand) {
      if (passes_on || resolved_[operand].causes != resolved_[id].causes) outlives[operand] = true;
    });
  }
  return outlives;
}

/// Slots are reused as soon as their values are dead, so that few cache lines are touched.
void Routine::assign_slots() {
  const std::vector<ValueId> last = last_uses(code_);
  const std::vector<bool> outlives = outlives_block();
  std::vector<std::vector<int>> freed_after(resolved_.size() + 1);
  std::vector<int> free_slots;
  std::vector<bool> is_full(resolved_.size());
  for (std::size_t id = 0; id < resolved_.size(); ++id) {
    const Instruction& instruction = code_.instructions[id];
    if (has_result(instruction.code) || instruction.link_count > 0 ||
        (instruction.code == Opcode::Store && instruction.from != instruction.type)) {
      int& slot = resolved_[id].slot;
      if (instruction.span == Span::Single) {
        slot = single_slots_++;
      } else {
        if (outlives[id] || free_slots.empty()) free_slots.push_back(block_slots_++);
        slot = free_slots.back();
        free_slots.pop_back();
        if (!outlives[id]) freed_after[last[id]].push_back(slot);
        if (instruction.span == Span::Full) is_full[slot] = true;
      }
    }
    free_slots.insert(free_slots.end(), freed_after[id].begin(), freed_after[id].end());
  }
  full_slots_ = static_cast<int>(std::count(is_full.begin(), is_full.end(), true));
}

/// A requantisation reads its sums and the values of its columns where they lie.
void Routine::skip_copies_for(ValueId store) {
  std::vector<int> uses(resolved_.size());
  if (code_.result != kNone) ++uses[code_.result];
  for (ValueId id = 0; id < std::ssize(resolved_); ++id)
    code_.for_each_operand(id, [&](ValueId used) { ++uses[used]; });
  const auto skip = [&](ValueId id) {
    const Opcode code = code_.instructions[id].code;
    if (uses[id] != 1 || (code != Opcode::Accumulator && code != Opcode::Repeat)) return;
    resolved_[id].causes = 0;
    --full_slots_;
  };
  skip(code_.instructions[store].a);
  for (const Link& link : code_.links_of(code_.instructions[store])) {
    if (link.code != LinkCode::Quantize) skip(link.operand);
  }
}

}  // namespace snugrt::cpu
