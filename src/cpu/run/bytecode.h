#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/dtype.h"
#include "ir/scalar_ops.h"

// The form in which the CPU runs a scalar body. Two loop variables span a block of rows x columns points, which fits in
// L1; the others are fixed for the block. Each instruction is one vector loop over the block.
namespace snugrt::cpu {

/// A position in Launch::parameters.
using Parameter = std::int32_t;
/// An integer with one value for the whole block.
using ScalarId = std::int32_t;
/// The position of an instruction, and so the name of its result.
using ValueId = std::int32_t;
inline constexpr std::int32_t kNone = -1;

/// The block axes along which a value varies, as two bits. Its lanes are dense and row-major over those axes.
enum class Span : std::uint8_t { Single, Rows, Columns, Full };

constexpr Span operator|(Span a, Span b) { return static_cast<Span>(static_cast<int>(a) | static_cast<int>(b)); }
constexpr bool has_rows(Span span) { return span == Span::Rows || span == Span::Full; }
constexpr bool has_columns(Span span) { return span == Span::Columns || span == Span::Full; }

enum class ScalarCode : std::int32_t {
  Load,         ///< Parameter a.
  Variable,     ///< Loop variable a, at the block's first point.
  MultiplyAdd,  ///< a * b + c
  FloorDiv,
  Mod,
  Min,
  Max,
};

struct ScalarStep {
  ScalarCode code = ScalarCode::Load;
  ScalarId result = kNone;
  std::int32_t a = kNone;
  std::int32_t b = kNone;
  std::int32_t c = kNone;
};

/// At (row, column) it is base + row * row_stride + column * column_stride + the two I64 values, which hold the terms
/// that are not affine and may be kNone.
struct Address {
  ScalarId base = kNone;
  ScalarId row_stride = kNone;
  ScalarId column_stride = kNone;
  ValueId by_row = kNone;   ///< Its span is Single or Rows.
  ValueId by_lane = kNone;  ///< Its span is Columns or Full.
};

enum class Opcode : std::uint8_t {
  Nothing,
  Constant,     ///< The low bytes of `bits` in every lane.
  Index,        ///< addresses[address], as I64.
  Load,         ///< Elements of buffer `target`, as they are stored. Lanes whose guards fail keep any contents.
  Store,        ///< Writes a to buffer `target`.
  Combine,      ///< Sets elements of buffer `target`, stored as `type`, to `op` of themselves and a, one at a time.
  Apply,        ///< `op` of a, b and c, which are of type `from`.
  Pair,         ///< (a `op` b) `then` c, in F32. It spares a trip through memory; see can_pair.
  Convert,      ///< a, from `from` to `type`. One of the two may be a stored type and the other its register type.
  FloorDiv,     ///< As in sym::Expr.
  Mod,          ///< As in sym::Expr.
  Broadcast,    ///< a, repeated to fill `span`.
  Repeat,       ///< The same, but only for Apply to read: where it can, it lends the lanes of a without a copy.
  Bound,        ///< a clamped to [0, addresses[address]). See ir::Code::Bound; `target` is the fault or kNone.
  Accumulator,  ///< The sums that a product hands to its epilogue.
  Reduce,       ///< Folds a, which is Full, by `op` into b, which is a Constant.
};

constexpr bool can_pair(ir::Op op) {
  using enum ir::Op;
  return op == Add || op == Sub || op == Mul || op == Div || op == Min || op == Max;
}

struct Instruction {
  std::array<std::byte, 8> bits{};
  Opcode code = Opcode::Constant;
  Span span = Span::Single;
  DType type = DType::F32;
  DType from = DType::F32;
  ir::Op op = ir::Op::Add;
  ir::Op then = ir::Op::Add;
  /// A Load may lend the buffer's own memory without a copy, since the kernel never writes it.
  bool may_lend = false;
  std::uint8_t unused = 0;
  ValueId a = kNone;
  ValueId b = kNone;
  ValueId c = kNone;
  std::int32_t address = kNone;
  std::int32_t guard_count = 0;  ///< The guards follow `address` in Bytecode::addresses.
  std::int32_t target = kNone;
  std::int32_t slot = kNone;  ///< The storage for its result, never that of an operand.
};

struct Bytecode {
  std::vector<ScalarStep> launch_steps;  ///< Run once.
  std::vector<ScalarStep> block_steps;   ///< Run for each block.
  std::vector<Address> addresses;
  std::vector<Instruction> instructions;
  /// Where each section ends. A reduction that does not fit a block has sections that run once a row (the even ones)
  /// around sections that run for each block of the row; everything else has one.
  std::vector<std::int32_t> section_ends;
  std::int32_t slots = 0;
  ValueId result = kNone;

  bool empty() const { return section_ends.empty(); }
  static auto fields(auto& self, auto visit) {
    return visit(self.launch_steps, self.block_steps, self.addresses, self.instructions, self.section_ends, self.slots,
                 self.result);
  }
};

}  // namespace snugrt::cpu
