#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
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
/// The most loop variables that a kernel may have.
inline constexpr int kMaxVariables = 60;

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
  Constant,   ///< The low bytes of `bits`. It is Single.
  Total,      ///< The same in every lane, for Reduce to change.
  Index,      ///< addresses[address], as I64.
  Load,       ///< Elements of buffer `target`, as they are stored. Where a guard fails, see `fills`.
  Store,      ///< Writes a, which is of type `from`, to buffer `target`. With links, it writes what a Chain would give.
  Combine,    ///< Sets elements of buffer `target`, stored as `type`, to `op` of themselves and a, one at a time.
  Apply,      ///< `op` of a, b and c, which are of type `from`.
  Chain,      ///< a, taken through the links without a trip through memory. See starts_chain.
  Convert,    ///< a, from `from` to `type`. One of the two may be a stored type and the other its register type.
  FloorDiv,   ///< As in sym::Expr.
  Mod,        ///< As in sym::Expr.
  Broadcast,  ///< a, repeated to fill `span`.
  Repeat,     ///< The same, but only for arithmetic to read: where it can, it lends the lanes of a without a copy.
  Bound,      ///< a clamped to [0, addresses[address]). See ir::Code::Bound; `target` is the fault or kNone.
  Accumulator,  ///< The sums that a product hands to its epilogue.
  Reduce,       ///< Folds a, which is Full, by `op` into b, which is a Total.
  Fold,         ///< Each `target` neighbouring columns of the Total a, all set to their `op`. b is a spare Total.
};

constexpr bool has_result(Opcode code) {
  return code != Opcode::Nothing && code != Opcode::Store && code != Opcode::Combine && code != Opcode::Reduce;
}

/// Whether a Chain takes lanes of this stored type as they are, besides F32 and I32.
constexpr bool starts_chain(DType stored) { return stored == DType::U8 || stored == DType::I8; }

/// What a link does to its chain's value x, with its operand y if it has one.
enum class LinkCode : std::int32_t {
  Add,
  Sub,
  SubFrom,  ///< y - x
  Mul,
  Div,
  DivInto,  ///< y / x
  Min,
  Max,
  AtMost,    ///< Min, for a y that is not NaN.
  AtLeast,   ///< Max, likewise.
  AddWhole,  ///< Of I32, as is the next.
  SubWhole,
  Quantize,    ///< Div, Round, Add of the zero point, AtLeast, AtMost and ToWhole, for one dispatch.
  Dequantize,  ///< ToReal, Sub of the zero point, and Mul.
  Neg,
  Abs,
  Round,
  ToWhole,  ///< From F32 to I32; see ir::convert.
  ToReal,   ///< From I32 to F32.
  Exp,
  Log,
  Erf,
  Tanh,
  Sigmoid,
};

constexpr bool has_operand(LinkCode code) { return code < LinkCode::Neg; }

struct Link {
  LinkCode code = LinkCode::Add;
  ValueId operand = kNone;
  /// For Quantize and Dequantize, whose operands are all Single. The zero point may be absent.
  ValueId zero_point = kNone;
  ValueId low = kNone;
  ValueId high = kNone;
};

/// What a Load may assume about its buffer.
enum class Loading : std::uint8_t {
  Stable,  ///< The kernel never writes it, so the lanes may be its own memory, and stay good.
  Lent,    ///< The kernel writes it only after its last use of the lanes.
  Copied,
};

struct Instruction {
  std::array<std::byte, 8> bits{};
  Opcode code = Opcode::Constant;
  Span span = Span::Single;
  DType type = DType::F32;
  DType from = DType::F32;
  ir::Op op = ir::Op::Add;
  Loading loading = Loading::Copied;
  std::uint8_t fills = 0;  ///< If not zero, a Load gives `bits` where a guard fails.
  std::uint8_t unused = 0;
  ValueId a = kNone;
  ValueId b = kNone;
  ValueId c = kNone;
  std::int32_t address = 0;
  std::int32_t address_count = 0;  ///< The first is the instruction's own, and the rest are its guards.
  std::int32_t link = 0;
  std::int32_t link_count = 0;
  std::int32_t target = kNone;
};

struct Bytecode {
  std::vector<ScalarStep> launch_steps;  ///< The Load steps, which run once.
  std::vector<ScalarStep> block_steps;   ///< The others, which run for each block.
  std::vector<Address> addresses;
  std::vector<Link> links;
  std::vector<Instruction> instructions;
  /// Where each section ends. A reduction that does not fit a block has sections that run once a row (the even ones)
  /// around sections that run for each block of the row; everything else has one.
  std::vector<std::int32_t> section_ends;
  ValueId result = kNone;

  bool empty() const { return section_ends.empty(); }
  std::size_t scalar_count() const { return launch_steps.size() + block_steps.size(); }
  ValueId section_begin(int section) const { return section == 0 ? 0 : section_ends[section - 1]; }
  std::span<const Address> addresses_of(const Instruction& instruction) const {
    return std::span(addresses).subspan(instruction.address, instruction.address_count);
  }
  std::span<const Link> links_of(const Instruction& instruction) const {
    return std::span(links).subspan(instruction.link, instruction.link_count);
  }

  template <typename Visit>
  void for_each_operand(ValueId id, Visit visit) const {
    const auto visit_present = [&](auto... operands) { ((operands == kNone ? void() : visit(operands)), ...); };
    const Instruction& instruction = instructions[id];
    visit_present(instruction.a, instruction.b, instruction.c);
    for (const Address& address : addresses_of(instruction)) visit_present(address.by_row, address.by_lane);
    for (const Link& link : links_of(instruction)) visit_present(link.operand, link.zero_point, link.low, link.high);
  }

  static auto fields(auto& self, auto visit) {
    return visit(self.launch_steps, self.block_steps, self.addresses, self.links, self.instructions, self.section_ends,
                 self.result);
  }
};

}  // namespace snugrt::cpu
