#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <vector>

#include "ir/scalar_ops.h"
#include "sym/expr.h"

namespace snugrt::ir {

using sym::Expr;
using sym::Shape;

/// The position of an instruction in its body, and so the name of its result.
using Reg = int;

enum class Code : std::uint8_t {
  Constant,     ///< `number`.
  Index,        ///< index[0], as I64.
  Load,         ///< An element of operand `slot`, stored as `stored`. If a guard fails it reads nothing.
  Apply,        ///< `op` of `args`.
  Convert,      ///< args[0] as `type`; see ir::convert.
  Bitcast,      ///< args[0]'s bits as `type`: F32 and I32, or F64 and I64.
  Narrow,       ///< args[0] rounded or wrapped as if stored as `stored` and loaded again.
  Bound,        ///< The I64 args[0] clamped to [0, index[0]). Later indices use it as sym::data_variable(this).
  Accumulator,  ///< The F32 sum of products that a MatMul, Conv or Attention hands to its body.
  Reduce,       ///< Kernels only: `op` (Add, Mul, Min or Max; And or Or for Bool) of args[0] over all inner variables.
  Store,        ///< Kernels only: writes args[0] to operand `slot` as `stored`, unless a guard fails.
};

struct Instruction {
  Code code = Code::Constant;
  DType type = DType::F32;    ///< The result's register type.
  DType stored = DType::F32;  ///< Load, Narrow and Store.
  Op op = Op::Add;            ///< Apply and Reduce; a Store that combines.
  /// A Store that sets the element to op(old value, args[0]). Several iterations may then hit one element.
  bool combines = false;
  std::array<Reg, 3> args{-1, -1, -1};
  /// Load and Store: an input of the node, or an argument of the kernel.
  /// Bound: -1 clamps in silence. Otherwise a value out of range, under guards that hold, fails the run; in a kernel
  /// this is a position in Program::faults.
  int slot = -1;
  Number number;
  /// Load and Store: one index an axis in a graph; in a kernel, one offset in elements.
  std::vector<Expr> index;
  /// Load, Store and Bound: a guard holds if it is >= 0. Where one fails, `index` may be anything and the result is
  /// unspecified: a Select further on discards it.
  std::vector<Expr> guards;

  friend bool operator==(const Instruction&, const Instruction&) = default;
};

/// Straight-line code for one point of an iteration space, in SSA form. Its owner says what the loop variables mean.
struct Body {
  std::vector<Instruction> instructions;
  Reg result = -1;  ///< -1 in bodies that end in stores.

  const Instruction& operator[](Reg reg) const { return instructions[reg]; }
  int size() const { return static_cast<int>(instructions.size()); }
  friend bool operator==(const Body&, const Body&) = default;
};

std::uint64_t hash(const Instruction& instruction);

/// Visits the registers that `instruction` reads: its args, and the data variables in its index and guards.
void for_each_operand(const Instruction& instruction, const std::function<void(Reg)>& visit);

/// Drops what neither the result nor a store needs.
Body without_dead_code(const Body& body);

/// Where an instruction belongs in a kernel that makes passes over its inner variables.
struct Placement {
  /// It depends on an inner variable, so has a value for each element of the row. Otherwise it has one for the row.
  bool varying = false;
  /// The length of the longest chain of Reduce instructions that ends in it. A Reduce of stage s accumulates during
  /// pass s - 1; whatever varies and has stage s can run in pass s or later.
  int stage = 0;
};

/// Variables from `first_inner` on are the inner ones.
std::vector<Placement> place(const Body& body, int first_inner);

}  // namespace snugrt::ir
