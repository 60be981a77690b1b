#pragma once

#include <cstddef>
#include <cstdint>

#include "base/error.h"
#include "cpu/run/bytecode.h"
#include "cpu/run/integers.h"

// The vector loops behind the bytecode's instructions.
namespace snugrt::cpu {

/// Loops work in whole chunks of this many lanes, so registers have room to the end of their last chunk.
inline constexpr int64_t kChunk = 16;

inline constexpr int64_t kCacheLine = 64;

struct Extent {
  int64_t rows;
  int64_t columns;

  int64_t lanes() const { return rows * columns; }
};

/// An operand. Lane i is element i & mask, so one loop serves blocks, single values and rows that repeat.
struct Lanes {
  static constexpr int64_t kDense = -1;
  static constexpr int64_t kSplat = kChunk - 1;

  const std::byte* data = nullptr;
  int64_t mask = kDense;

  template <typename T>
  const T* from(int64_t lane) const {
    return reinterpret_cast<const T*>(data) + (lane & mask);
  }
  template <typename T>
  T at(int64_t lane) const {
    return *from<T>(lane);
  }
};

/// `out` overlaps no operand. Bool lanes are bytes that hold 0 or 1.
using LaneFunction = void (*)(Lanes a, Lanes b, Lanes c, std::byte* out, int64_t count);
/// Folds a block into `totals`, which have the span `kept`.
using ReduceFunction = void (*)(const std::byte* block, Extent extent, Span kept, std::byte* totals);

/// These throw Error for a combination that the IR does not allow.
LaneFunction lane_operation(ir::Op op, DType type);
/// Between register types, from a stored type to its register type, or back.
LaneFunction lane_conversion(DType from, DType to);
ReduceFunction lane_reduction(ir::Op op, DType type);

/// Calls visit(T{}) with the C++ type of a register type's lanes.
template <typename Visit>
auto with_register_type(DType type, Visit visit) {
  switch (type) {
    case DType::Bool: return visit(std::uint8_t{});
    case DType::I32: return visit(std::int32_t{});
    case DType::I64: return visit(std::int64_t{});
    case DType::U64: return visit(std::uint64_t{});
    case DType::F32: return visit(float{});
    case DType::F64: return visit(double{});
    default: fail("{} is not a register type", name_of(type));
  }
}

}  // namespace snugrt::cpu
