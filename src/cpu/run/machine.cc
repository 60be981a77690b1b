#include "cpu/run/machine.h"

#include <algorithm>
#include <atomic>
#include <cstring>

#include "cpu/run/simd/moves.h"

namespace snugrt::cpu {
namespace {

constexpr int64_t kRegisterBytes = 8;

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

Routine::Routine(Bytecode code) : code_(std::move(code)) {
  resolved_.reserve(code_.instructions.size());
  for (const Instruction& instruction : code_.instructions) {
    Resolved& resolved = resolved_.emplace_back();
    resolved.element_bytes = static_cast<int>(size_of(instruction.type));
    switch (instruction.code) {
      case Opcode::Apply: resolved.function = lane_operation(instruction.op, instruction.from); break;
      case Opcode::Pair: resolved.function = lane_pair(instruction.op, instruction.then); break;
      case Opcode::Convert: resolved.function = lane_conversion(instruction.from, instruction.type); break;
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

int64_t Routine::block_lanes() const { return code_.slots <= 8 ? 1024 : code_.slots <= 32 ? 512 : 256; }

Machine::Machine(const Routine& routine, const Invocation& call, int64_t capacity, Arena& arena)
    : routine_(routine),
      call_(call),
      // The odd lines at the end keep registers off each other's cache sets.
      slot_bytes_(round_up(std::max<int64_t>(capacity, 1), kChunk) * kRegisterBytes + 320),
      scalars_(arena.take<int64_t>(routine.code_.launch_steps.size() + routine.code_.block_steps.size())),
      values_(arena.take<Lanes>(routine.code_.instructions.size())),
      offsets_(arena.take<Offsets>(routine.code_.addresses.size())),
      storage_(arena.take<std::byte>(routine.code_.slots * slot_bytes_)) {
  run_steps(routine.code_.launch_steps, nullptr);
}

void Machine::run_steps(std::span<const ScalarStep> steps, const int64_t* origin) {
  int64_t* const s = scalars_;
  for (const ScalarStep& step : steps) {
    int64_t& result = s[step.result];
    switch (step.code) {
      case ScalarCode::Load: result = call_[step.a]; break;
      case ScalarCode::Variable: result = origin[step.a]; break;
      case ScalarCode::MultiplyAdd: result = multiply_add(s[step.a], s[step.b], s[step.c]); break;
      case ScalarCode::FloorDiv: result = floor_div(s[step.a], s[step.b]); break;
      case ScalarCode::Mod: result = floor_mod(s[step.a], s[step.b]); break;
      case ScalarCode::Min: result = std::min(s[step.a], s[step.b]); break;
      case ScalarCode::Max: result = std::max(s[step.a], s[step.b]); break;
    }
  }
}

void Machine::run(const int64_t* origin, int64_t rows, int64_t columns, int section) {
  const Bytecode& code = routine_.code_;
  rows_ = rows;
  columns_ = columns;
  run_steps(code.block_steps, origin);
  const ValueId end = code.section_ends[section];
  for (ValueId id = section == 0 ? 0 : code.section_ends[section - 1]; id < end; ++id) execute(id);
}

void Machine::run(const int64_t* origin, int64_t rows, int64_t columns, const float* sums, int64_t stride) {
  sums_ = sums;
  sums_stride_ = stride;
  run(origin, rows, columns);
}

Access Machine::access(const Instruction& instruction) const {
  const Bytecode& code = routine_.code_;
  const Extent block = extent(instruction.span);
  for (int i = 0; i <= instruction.guard_count; ++i) {
    const Address& address = code.addresses[instruction.address + i];
    const bool full = address.by_lane != kNone && code.instructions[address.by_lane].span == Span::Full;
    offsets_[i] = {scalars_[address.base],
                   scalars_[address.row_stride],
                   scalars_[address.column_stride],
                   operand(address.by_row),
                   reinterpret_cast<const int64_t*>(operand(address.by_lane).data),
                   full ? block.columns : 0};
  }
  return {block, offsets_[0], {offsets_ + 1, static_cast<std::size_t>(instruction.guard_count)}};
}

void Machine::execute(ValueId id) {
  const Instruction& instruction = routine_.code_.instructions[id];
  const Routine::Resolved& resolved = routine_.resolved_[id];
  const int bytes = resolved.element_bytes;
  const Extent block = extent(instruction.span);
  const bool single = instruction.span == Span::Single;
  std::byte* const out = storage(instruction);
  Lanes& value = values_[id] = {out, single ? Lanes::kSplat : Lanes::kDense};

  switch (instruction.code) {
    case Opcode::Nothing: return;
    case Opcode::Pair:
    case Opcode::Apply:
    case Opcode::Convert:
      return resolved.function(values_[instruction.a], operand(instruction.b), operand(instruction.c), out,
                               block.lanes());
    case Opcode::Constant: return splat(instruction.bits.data(), bytes, out, block.lanes());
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
      return store(access(instruction), values_[instruction.a].data, bytes, call_.buffers[instruction.target]);
    case Opcode::Combine: return combine(instruction, resolved);
    case Opcode::Load:
      value.data = load(access(instruction), call_.buffers[instruction.target], bytes, instruction.may_lend, out);
      break;
    case Opcode::Index: write_offsets(access(instruction), reinterpret_cast<int64_t*>(out)); break;
    case Opcode::Bound: bound(instruction, reinterpret_cast<int64_t*>(out)); break;
    case Opcode::FloorDiv:
    case Opcode::Mod:
      divide(values_[instruction.a], values_[instruction.b], block.lanes(), instruction.code == Opcode::Mod,
             reinterpret_cast<int64_t*>(out));
      break;
    case Opcode::Reduce: {
      std::byte* const totals = storage(routine_.code_.instructions[instruction.b]);
      resolved.reduce(values_[instruction.a].data, {rows_, columns_}, instruction.span, totals);
      if (single) splat(totals, bytes, totals, 1);
      return;
    }
  }
  if (single) splat(out, bytes, out, 1);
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
      out[lane] = std::max<int64_t>(std::min(index, size - 1), 0);
      if ((index < 0 || index >= size) && instruction.target != kNone && where.allows(row, column)) {
        std::atomic_ref(*call_.fault).store(instruction.target + 1, std::memory_order_relaxed);
      }
    }
  }
}

void Machine::combine(const Instruction& instruction, const Routine::Resolved& resolved) const {
  const Access where = access(instruction);
  const int64_t stored_bytes = resolved.element_bytes;
  const auto register_bytes = static_cast<int64_t>(size_of(instruction.from));
  alignas(64) std::byte chunks[3][kChunk * kRegisterBytes] = {};
  for (int64_t row = 0, lane = 0; row < where.extent.rows; ++row) {
    for (int64_t column = 0; column < where.extent.columns; ++column, ++lane) {
      if (!where.allows(row, column)) continue;
      std::byte* element = call_.buffers[instruction.target] + where.offsets.at(row, column) * stored_bytes;
      splat(element, resolved.element_bytes, chunks[0], 1);
      resolved.widen({chunks[0]}, {}, {}, chunks[1], 1);
      splat(values_[instruction.a].data + lane * register_bytes, static_cast<int>(register_bytes), chunks[0], 1);
      resolved.function({chunks[1]}, {chunks[0]}, {}, chunks[2], 1);
      resolved.narrow({chunks[2]}, {}, {}, chunks[0], 1);
      std::memcpy(element, chunks[0], stored_bytes);
    }
  }
}

}  // namespace snugrt::cpu
