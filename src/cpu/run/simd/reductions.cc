#include <algorithm>

#include "cpu/run/simd/lanes.h"
#include "cpu/run/simd/spellings.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/run/simd/reductions.cc"
#include "cpu/run/simd/dispatch.h"

#include <hwy/foreach_target.h>

#include "cpu/run/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace snugrt::cpu::HWY_NAMESPACE {
namespace {

using ir::Op;

template <Op Operation, typename T>
HWY_INLINE void fold_lanes(T* HWY_RESTRICT totals, const T* HWY_RESTRICT values, int64_t count) {
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; ++i) totals[i] = spelling::apply<Operation>(totals[i], values[i]);
}

/// Folds a row, which is not empty, through partial totals side by side.
template <Op Operation, typename T>
HWY_INLINE T fold_row(const T* values, int64_t count) {
  constexpr int64_t kPartials = 2 * kChunk;
  T total = values[0];
  int64_t i = 1;
  if (count >= kPartials) {
    T partials[kPartials];
    std::copy_n(values, kPartials, partials);
    for (i = kPartials; i + kPartials <= count; i += kPartials) fold_lanes<Operation>(partials, values + i, kPartials);
    fold_lanes<Operation>(partials, partials + 16, 16);
    fold_lanes<Operation>(partials, partials + 8, 8);
    fold_lanes<Operation>(partials, partials + 4, 4);
    fold_lanes<Operation>(partials, partials + 2, 2);
    total = spelling::apply<Operation>(partials[0], partials[1]);
  }
  for (; i < count; ++i) total = spelling::apply<Operation>(total, values[i]);
  return total;
}

/// The rows are folded among themselves first, which is quicker, and for sums more accurate.
template <Op Operation, typename T, int64_t Width>
HWY_INLINE int64_t fold_columns(const T* values, Extent extent, int64_t column, T* totals) {
  for (; column + Width <= extent.columns; column += Width) {
    T partials[Width];
    for (int64_t i = 0; i < Width; ++i) partials[i] = values[column + i];
    for (int64_t row = 1; row < extent.rows; ++row)
      fold_lanes<Operation>(partials, values + row * extent.columns + column, Width);
    fold_lanes<Operation>(totals + column, partials, Width);
  }
  return column;
}

template <Op Operation, typename T>
void reduce(const std::byte* block, Extent extent, Span kept, std::byte* out) {
  const auto* values = reinterpret_cast<const T*>(block);
  auto* totals = reinterpret_cast<T*>(out);
  if (extent.lanes() == 0) return;
  if (kept == Span::Full || kept == Span::Single) extent = {1, extent.lanes()};
  if (has_columns(kept)) {
    const int64_t done = fold_columns<Operation, T, kChunk>(values, extent, 0, totals);
    fold_columns<Operation, T, 1>(values, extent, done, totals);
    return;
  }
  for (int64_t row = 0; row < extent.rows; ++row, values += extent.columns) {
    totals[row] = spelling::apply<Operation>(totals[row], fold_row<Operation>(values, extent.columns));
  }
}

ReduceFunction find_reduction(Op op, DType type) {
  if (type == DType::Bool) {
    const bool needs_all = op == Op::And || op == Op::Min || op == Op::Mul;
    return needs_all ? reduce<Op::And, std::uint8_t> : reduce<Op::Or, std::uint8_t>;
  }
  return with_register_type(type, [op]<typename T>(T) -> ReduceFunction {
    if constexpr (sizeof(T) > 1) {
      if (op == Op::Add) return reduce<Op::Add, T>;
      if (op == Op::Mul) return reduce<Op::Mul, T>;
      if (op == Op::Min) return reduce<Op::Min, T>;
      if (op == Op::Max) return reduce<Op::Max, T>;
    }
    return nullptr;
  });
}

}  // namespace
}  // namespace snugrt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace snugrt::cpu {

ReduceFunction lane_reduction(ir::Op op, DType type) {
  const ReduceFunction function = SNUGRT_DISPATCH(find_reduction)(op, type);
  check(function != nullptr, "scalar operation {} does not reduce {}", static_cast<int>(op), name_of(type));
  return function;
}

}  // namespace snugrt::cpu
#endif
