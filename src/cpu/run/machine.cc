#include "cpu/run/machine.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <utility>

#include "cpu/run/simd/moves.h"
#include "cpu/run/simd/requantize.h"

namespace snugrt::cpu {
namespace {

constexpr int64_t kRegisterBytes = 8;
constexpr int64_t kSingleBytes = kChunk * kRegisterBytes;

/// Indices mostly rise by small steps, so the last quotient usually still holds and spares the division.
void divide(Lanes a, Lanes b, int64_t count, bool remainder, int64_t* out) {
  int64_t divisor = 0;
  int64_t quotient = 0;
  int64_t multiple = 0;
  for (int64_t i = 0; i < count; ++i) {
    const auto x = a.at<int64_t>(i);
    const auto y = b.at<int64_t>(i);
    int64_t rest = multiply_add(multiple, -1, x);
    if (y != divisor || rest < 0 || rest >= y) {
      divisor = y;
      quotient = floor_div(x, y);
      multiple = y == 0 ? x : multiply_add(quotient, y, 0);
      rest = multiply_add(multiple, -1, x);
    }
    out[i] = remainder ? rest : quotient;
  }
}

}  // namespace

Machine::Machine(const Routine& routine, const Invocation& call, int64_t capacity, Arena& arena)
    : routine_(routine),
      call_(call),
      // The odd lines at the end keep registers off each other's cache sets.
      slot_bytes_(round_up(std::max<int64_t>(capacity, 1), kChunk) * kRegisterBytes + 320),
      scalars_(arena.take<int64_t>(routine.code_.scalar_count())),
      values_(arena.take<Lanes>(routine.code_.instructions.size())),
      offsets_(arena.take<Offsets>(routine.code_.addresses.size())),
      singles_(arena.take<std::byte>(routine.single_slots_ * kSingleBytes)),
      blocks_(arena.take<std::byte>(routine.block_slots_ * slot_bytes_)) {
  const Bytecode& code = routine.code_;
  std::fill_n(scalars_, code.scalar_count(), 0);
  run_steps(code.launch_steps, nullptr);
  for (ValueId id = 0; id < std::ssize(code.instructions); ++id) {
    if (code.instructions[id].code == Opcode::Constant) execute(id);
  }
}

std::byte* Machine::storage(ValueId id) const {
  const int slot = routine_.resolved_[id].slot;
  const bool single = routine_.code_.instructions[id].span == Span::Single;
  return single ? singles_ + slot * kSingleBytes : blocks_ + slot * slot_bytes_;
}

Changes Machine::run_steps(std::span<const ScalarStep> steps, const int64_t* origin) {
  Changes changes = 0;
  int64_t* const s = scalars_;
  for (const ScalarStep& step : steps) {
    int64_t& result = s[step.result];
    switch (step.code) {
      case ScalarCode::Load: result = call_[step.a]; break;
      case ScalarCode::Variable:
        if (std::exchange(result, origin[step.a]) != origin[step.a]) changes |= Changes{1} << step.a;
        break;
      case ScalarCode::MultiplyAdd: result = multiply_add(s[step.a], s[step.b], s[step.c]); break;
      case ScalarCode::FloorDiv: result = floor_div(s[step.a], s[step.b]); break;
      case ScalarCode::Mod: result = floor_mod(s[step.a], s[step.b]); break;
      case ScalarCode::Min: result = std::min(s[step.a], s[step.b]); break;
      case ScalarCode::Max: result = std::max(s[step.a], s[step.b]); break;
    }
  }
  return changes;
}

void Machine::run(const int64_t* origin, int64_t rows, int64_t columns, int section) {
  const Bytecode& code = routine_.code_;
  Changes changes = std::exchange(pending_, kEachBlock) | run_steps(code.block_steps, origin);
  if (std::exchange(rows_, rows) != rows) changes |= kRowCount;
  if (std::exchange(columns_, columns) != columns) changes |= kColumnCount;
  for (ValueId id = code.section_begin(section), end = code.section_ends[section]; id < end; ++id) {
    if ((routine_.resolved_[id].causes & changes) != 0) execute(id);
  }
}

void Machine::run(const int64_t* origin, int64_t rows, int64_t columns, const float* sums, int64_t stride) {
  sums_ = sums;
  sums_stride_ = stride;
  run(origin, rows, columns);
}

template <typename Visit>
void Machine::for_each_total(int pass, Visit visit) const {
  const Bytecode& code = routine_.code_;
  int64_t place = 0;
  for (ValueId id = code.section_begin(pass); id < code.section_ends[pass]; ++id) {
    const Instruction& instruction = code.instructions[id];
    if (instruction.code != Opcode::Reduce) continue;
    visit(routine_.resolved_[id], storage(instruction.b), extent(instruction.span).lanes(), place);
    place += slot_bytes_;
  }
}

int64_t Machine::totals_bytes(int pass) const {
  int64_t bytes = 0;
  for_each_total(pass, [&](const auto&...) { bytes += slot_bytes_; });
  return bytes;
}

void Machine::save_totals(int pass, std::byte* out) const {
  for_each_total(pass, [&](const Routine::Resolved& resolved, const std::byte* totals, int64_t lanes, int64_t place) {
    std::memcpy(out + place, totals, lanes * resolved.element_bytes);
  });
}

void Machine::absorb_totals(int pass, const std::byte* saved) {
  for_each_total(pass, [&](const Routine::Resolved& resolved, std::byte* totals, int64_t lanes, int64_t place) {
    resolved.reduce(saved + place, {1, lanes}, Span::Full, totals);
    if (lanes == 1) splat(totals, resolved.element_bytes, totals, 1);
  });
}

Access Machine::access(const Instruction& instruction) const {
  const Bytecode& code = routine_.code_;
  const Extent block = extent(instruction.span);
  for (int i = 0; i < instruction.address_count; ++i) {
    const Address& address = code.addresses[instruction.address + i];
    const bool full = address.by_lane != kNone && code.instructions[address.by_lane].span == Span::Full;
    offsets_[i] = {scalars_[address.base],
                   scalars_[address.row_stride],
                   scalars_[address.column_stride],
                   operand(address.by_row),
                   reinterpret_cast<const int64_t*>(operand(address.by_lane).data),
                   full ? block.columns : 0};
  }
  return {block, offsets_[0], {offsets_ + 1, static_cast<std::size_t>(instruction.address_count - 1)}, walks_down_};
}

void Machine::execute(ValueId id) {
  const Instruction& instruction = routine_.code_.instructions[id];
  const Routine::Resolved& resolved = routine_.resolved_[id];
  const int bytes = resolved.element_bytes;
  const Extent block = extent(instruction.span);
  const bool single = instruction.span == Span::Single;
  std::byte* const out = storage(id);
  Lanes& value = values_[id] = {out, single ? Lanes::kSplat : Lanes::kDense};

  switch (instruction.code) {
    case Opcode::Nothing: return;
    case Opcode::Chain: return chain(instruction, bytes, out);
    case Opcode::Apply:
    case Opcode::Convert:
      return resolved.function(values_[instruction.a], operand(instruction.b), operand(instruction.c), out,
                               block.lanes());
    case Opcode::Constant:
    case Opcode::Total: return splat(instruction.bits.data(), bytes, out, block.lanes());
    case Opcode::Broadcast:
    case Opcode::Repeat: value = broadcast(instruction, bytes, out); return;
    case Opcode::Accumulator:
      if (block.rows == 1 || sums_stride_ == block.columns) {
        value.data = reinterpret_cast<const std::byte*>(sums_);
      } else {
        copy_block({out, block.columns, 1}, {sums_, sums_stride_, 1}, block, sizeof(float));
      }
      return;
    case Opcode::Store:
      if (const auto& form = routine_.requantization_; form && form->store == id)
        return requantize_and_store(instruction, *form, out);
      if (instruction.link_count > 0) return chain_and_store(instruction, bytes, out);
      if (resolved.function != nullptr) return narrow_and_store(instruction, resolved, out);
      return store(access(instruction), values_[instruction.a].data, call_.memory(instruction.target, bytes));
    case Opcode::Combine: return combine(instruction, resolved);
    case Opcode::Load: value.data = load(instruction, bytes, out); break;
    case Opcode::Fold: return fold(instruction, resolved, out);
    case Opcode::Index: write_offsets(access(instruction), reinterpret_cast<int64_t*>(out)); break;
    case Opcode::Bound: bound(instruction, reinterpret_cast<int64_t*>(out)); break;
    case Opcode::FloorDiv:
    case Opcode::Mod:
      divide(values_[instruction.a], values_[instruction.b], block.lanes(), instruction.code == Opcode::Mod,
             reinterpret_cast<int64_t*>(out));
      break;
    case Opcode::Reduce: {
      std::byte* const totals = storage(instruction.b);
      resolved.reduce(values_[instruction.a].data, {rows_, columns_}, instruction.span, totals);
      if (single) splat(totals, bytes, totals, 1);
      return;
    }
  }
  if (single) splat(out, bytes, out, 1);
}

const std::byte* Machine::load(const Instruction& instruction, int element_bytes, std::byte* out) const {
  const Access where = access(instruction);
  if (instruction.fills != 0 && !where.allows_all())
    splat(instruction.bits.data(), element_bytes, out, where.extent.lanes());
  return cpu::load(where, call_.memory(instruction.target, element_bytes), instruction.loading != Loading::Copied, out);
}

void Machine::fold(const Instruction& instruction, const Routine::Resolved& resolved, std::byte* out) const {
  const Extent groups{columns_ / instruction.target, instruction.target};
  std::byte* const totals = storage(instruction.b);
  resolved.reduce(values_[instruction.a].data, groups, Span::Rows, totals);
  if (groups.rows > 0) copy_block({out, groups.columns, 1}, {totals, 1, 0}, groups, resolved.element_bytes);
}

ChainInput Machine::chain_input(const Instruction& instruction) const {
  return {values_[instruction.a], routine_.code_.instructions[instruction.a].type};
}

void Machine::chain(const Instruction& instruction, int element_bytes, std::byte* out) const {
  const Extent chunks{1, round_up(extent(instruction.span).lanes(), kChunk)};
  run_chain(chain_input(instruction), routine_.code_.links_of(instruction), values_, chunks, {out, element_bytes});
}

/// Writing straight to the buffer spares a copy, and hides its cache misses behind the arithmetic.
void Machine::chain_and_store(const Instruction& instruction, int element_bytes, std::byte* spare) const {
  const Access where = access(instruction);
  const Memory memory = call_.memory(instruction.target, element_bytes);
  const Extent block = where.extent;
  const Extent rows = where.is_dense() ? Extent{1, block.lanes()} : block;
  if (rows.columns % kChunk == 0 && (rows.rows == 1 || rows.columns >= kChainLanes)) {
    if (std::byte* const out = rows_in_place(where, memory)) {
      const int64_t stride = where.offsets.row_stride;
      const int64_t next = walks_down_ ? multiply_add(block.rows, stride, 0) : rows.rows == 1 ? rows.columns : 0;
      return run_chain(chain_input(instruction), routine_.code_.links_of(instruction), values_, rows,
                       {out, element_bytes, stride, next});
    }
  }
  chain(instruction, element_bytes, spare);
  store(where, spare, memory);
}

void Machine::requantize_and_store(const Instruction& instruction, const Requantization& form, std::byte* spare) const {
  const Access where = access(instruction);
  const Memory memory = call_.memory(instruction.target, 1);
  const Extent block = where.extent;
  const RequantizeOperands operands{operand(form.subtrahend), operand(form.factor), operand(form.addend),
                                    values_[form.scale].at<float>(0), form.codes};
  if (std::byte* const out = block.columns >= kChunk ? rows_in_place(where, memory) : nullptr) {
    const int64_t stride = where.offsets.row_stride;
    return requantize(sums_, sums_stride_, block, operands, {out, 1, stride, multiply_add(block.rows, stride, 0)});
  }
  requantize(sums_, sums_stride_, block, operands, {spare, 1, block.columns});
  store(where, spare, memory);
}

void Machine::narrow_and_store(const Instruction& instruction, const Routine::Resolved& resolved,
                               std::byte* spare) const {
  const Access where = access(instruction);
  const Memory memory = call_.memory(instruction.target, resolved.element_bytes);
  const Lanes wide = values_[instruction.a];
  const bool whole_chunks = where.is_dense() && where.extent.lanes() % kChunk == 0;
  std::byte* const out = whole_chunks ? rows_in_place(where, memory) : nullptr;
  resolved.function(wide, {}, {}, out != nullptr ? out : spare, where.extent.lanes());
  if (out == nullptr) store(where, spare, memory);
}

Lanes Machine::broadcast(const Instruction& instruction, int element_bytes, std::byte* out) const {
  const Lanes source = values_[instruction.a];
  const Extent from = extent(routine_.code_.instructions[instruction.a].span);
  const Extent to = extent(instruction.span);
  const bool lazy = instruction.code == Opcode::Repeat;
  if (from.lanes() == to.lanes()) return {source.data, Lanes::kDense};
  if (from.lanes() == 1) {
    splat(source.data, element_bytes, out, lazy ? 1 : to.lanes());
    return {out, lazy ? Lanes::kSplat : Lanes::kDense};
  }
  if (lazy && from.rows == 1 && from.columns >= kChunk && (from.columns & (from.columns - 1)) == 0) {
    return {source.data, from.columns - 1};
  }
  const bool down_rows = from.rows > 1;
  copy_block({out, to.columns, 1}, {source.data, down_rows ? 1 : 0, down_rows ? 0 : 1}, to, element_bytes);
  return {out, Lanes::kDense};
}

void Machine::bound(const Instruction& instruction, int64_t* out) const {
  const Access where = access(instruction);
  const Lanes indices = values_[instruction.a];
  for (int64_t row = 0, lane = 0; row < where.extent.rows; ++row) {
    for (int64_t column = 0; column < where.extent.columns; ++column, ++lane) {
      const int64_t size = where.offsets.at(row, column);
      const auto index = indices.at<int64_t>(lane);
      out[lane] = std::max<int64_t>(std::min(index, std::max<int64_t>(size, 1) - 1), 0);
      if ((index < 0 || index >= size) && instruction.target != kNone && where.allows(row, column)) {
        std::atomic_ref(*call_.fault).store(instruction.target + 1, std::memory_order_relaxed);
      }
    }
  }
}

void Machine::combine(const Instruction& instruction, const Routine::Resolved& resolved) const {
  constexpr int64_t kLongestRun = 4 * kChunk;
  const Access where = access(instruction);
  const int bytes = resolved.element_bytes;
  const auto register_bytes = static_cast<int64_t>(size_of(instruction.from));
  const Memory memory = call_.memory(instruction.target, bytes);
  const auto follows_rows = [](const Offsets& guard) { return guard.by_lane == nullptr && guard.column_stride == 0; };
  // Neighbouring elements are sure to differ, so they can be combined at once.
  const bool in_runs = where.offsets.by_lane == nullptr && where.offsets.column_stride == 1 &&
                       std::ranges::all_of(where.guards, follows_rows);
  const bool sums_singly =
      !in_runs && instruction.op == ir::Op::Add && instruction.type == DType::F32 && instruction.from == DType::F32;
  const int64_t run = in_runs ? kLongestRun : 1;
  alignas(64) std::byte chunks[3][kLongestRun * kRegisterBytes] = {};
  for (int64_t row = 0; row < where.extent.rows; ++row) {
    for (int64_t column = 0; column < where.extent.columns; column += run) {
      if (!where.allows(row, column)) continue;
      const int64_t count = std::min(run, where.extent.columns - column);
      std::byte* const elements = memory.region(where.offsets.at(row, column), {{count, 1}});
      const std::byte* const updates =
          values_[instruction.a].data + (row * where.extent.columns + column) * register_bytes;
      if (sums_singly) {
        *reinterpret_cast<float*>(elements) += *reinterpret_cast<const float*>(updates);
        continue;
      }
      std::memcpy(chunks[0], elements, count * bytes);
      resolved.widen({chunks[0]}, {}, {}, chunks[1], count);
      std::memcpy(chunks[0], updates, count * register_bytes);
      resolved.function({chunks[1]}, {chunks[0]}, {}, chunks[2], count);
      resolved.narrow({chunks[2]}, {}, {}, chunks[0], count);
      std::memcpy(elements, chunks[0], count * bytes);
    }
  }
}

}  // namespace snugrt::cpu
