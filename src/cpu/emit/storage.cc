#include "cpu/emit/storage.h"

#include <algorithm>

namespace snugrt::cpu {
namespace {

/// The last instruction that needs each value's storage.
std::vector<ValueId> last_uses(const Bytecode& code) {
  const auto count = static_cast<ValueId>(code.instructions.size());
  std::vector<ValueId> last(count);
  for (ValueId id = 0; id < count; ++id) last[id] = id;
  if (code.result != kNone) last[code.result] = count;

  for (int section = static_cast<int>(code.section_ends.size()) - 1; section >= 0; --section) {
    const ValueId begin = section == 0 ? 0 : code.section_ends[section - 1];
    const ValueId end = code.section_ends[section];
    for (ValueId id = end - 1; id >= begin; --id) {
      const Instruction& instruction = code.instructions[id];
      const bool may_alias = instruction.code == Opcode::Broadcast || instruction.code == Opcode::Repeat;
      const auto use = [&](ValueId operand) {
        if (operand == kNone) return;
        // A pass runs again for the next block, and then still needs what came before it.
        const bool repeats = section % 2 == 1 && operand < begin;
        last[operand] = std::max({last[operand], may_alias ? last[id] : id, repeats ? end - 1 : id});
      };
      for (const ValueId operand : {instruction.a, instruction.b, instruction.c}) use(operand);
      for (int i = 0; instruction.address != kNone && i <= instruction.guard_count; ++i) {
        use(code.addresses[instruction.address + i].by_row);
        use(code.addresses[instruction.address + i].by_lane);
      }
    }
  }
  return last;
}

bool has_result(Opcode code) {
  return code != Opcode::Nothing && code != Opcode::Store && code != Opcode::Combine && code != Opcode::Reduce;
}

}  // namespace

void assign_storage(Bytecode& code) {
  const std::vector<ValueId> last = last_uses(code);
  std::vector<std::vector<std::int32_t>> freed_after(code.instructions.size() + 1);
  std::vector<std::int32_t> free_slots;
  for (std::size_t id = 0; id < code.instructions.size(); ++id) {
    Instruction& instruction = code.instructions[id];
    instruction.slot = 0;
    if (has_result(instruction.code)) {
      if (free_slots.empty()) free_slots.push_back(code.slots++);
      instruction.slot = free_slots.back();
      free_slots.pop_back();
      freed_after[last[id]].push_back(instruction.slot);
    }
    free_slots.insert(free_slots.end(), freed_after[id].begin(), freed_after[id].end());
  }
}

}  // namespace snugrt::cpu
