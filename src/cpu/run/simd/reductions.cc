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
constexpr bool kHasVectors = std::is_same_v<T, float> && Operation != Op::Mul;

template <Op Operation>
HWY_INLINE Vector fold(Vector a, Vector b) {
  return Operation == Op::Add ? hn::Add(a, b) : Operation == Op::Min ? minimum(a, b) : maximum(a, b);
}

/// Folds `count` groups of Count vectors that lie `stride` apart.
template <Op Operation, int Count>
HWY_INLINE void fold_vectors(const float* values, int64_t count, int64_t stride, Vector (&partials)[Count]) {
  for (int v = 0; v < Count; ++v) partials[v] = load(values + v * kWidth);
  for (int64_t i = 1; i < count; ++i) {
    for (int v = 0; v < Count; ++v) partials[v] = fold<Operation>(partials[v], load(values + i * stride + v * kWidth));
  }
}

template <Op Operation>
HWY_INLINE float fold_lanes(Vector lanes) {
  if (Operation == Op::Add || !hn::AllTrue(Floats(), hn::Eq(lanes, lanes))) return sum_of(lanes);
  return hn::GetLane(Operation == Op::Min ? hn::MinOfLanes(Floats(), lanes) : hn::MaxOfLanes(Floats(), lanes));
}

template <Op Operation, typename T>
HWY_INLINE T fold_row(T total, const T* values, int64_t count) {
  int64_t done = 0;
  if constexpr (kHasVectors<Operation, T>) {
    if (count >= kWidth) {
      Vector lanes = load(values);
      done = kWidth;
      if (count >= 4 * kWidth) {
        Vector partials[4];
        fold_vectors<Operation>(values, count / (4 * kWidth), 4 * kWidth, partials);
        lanes = fold<Operation>(fold<Operation>(partials[0], partials[1]), fold<Operation>(partials[2], partials[3]));
        done = count - count % (4 * kWidth);
      }
      for (; done + kWidth <= count; done += kWidth) lanes = fold<Operation>(lanes, load(values + done));
      total = spelling::apply<Operation>(total, fold_lanes<Operation>(lanes));
    }
  }
  for (; done < count; ++done) total = spelling::apply<Operation>(total, values[done]);
  return total;
}

/// The rows are folded among themselves first, which is quicker, and for sums more accurate.
template <Op Operation, int Count>
HWY_INLINE int64_t fold_columns(const float* values, Extent extent, int64_t column, float* totals) {
  for (; column + Count * kWidth <= extent.columns; column += Count * kWidth) {
    Vector partials[Count];
    fold_vectors<Operation>(values + column, extent.rows, extent.columns, partials);
    for (int v = 0; v < Count; ++v)
      store(fold<Operation>(load(totals + column + v * kWidth), partials[v]), totals + column + v * kWidth);
  }
  return column;
}

template <Op Operation, typename T>
void reduce(const std::byte* block, Extent extent, Span kept, std::byte* out) {
  const T* HWY_RESTRICT values = reinterpret_cast<const T*>(block);
  T* HWY_RESTRICT totals = reinterpret_cast<T*>(out);
  if (extent.lanes() == 0) return;
  if (kept == Span::Full || kept == Span::Single) extent = {1, extent.lanes()};
  int64_t done = 0;
  if constexpr (kHasVectors<Operation, T>) {
    if (has_columns(kept))
      done = fold_columns<Operation, 1>(values, extent, fold_columns<Operation, 4>(values, extent, 0, totals), totals);
  }
  for (int64_t row = 0; row < extent.rows; ++row, values += extent.columns) {
    if (has_columns(kept)) {
      for (int64_t i = done; i < extent.columns; ++i) totals[i] = spelling::apply<Operation>(totals[i], values[i]);
    } else {
      totals[row] = fold_row<Operation>(totals[row], values, extent.columns);
    }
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
