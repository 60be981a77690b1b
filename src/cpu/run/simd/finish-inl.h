// Applies a Finish to sums that are in registers.
#if defined(SNUGRT_CPU_FINISH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SNUGRT_CPU_FINISH_INL_H
#undef SNUGRT_CPU_FINISH_INL_H
#else
#define SNUGRT_CPU_FINISH_INL_H
#endif

#include "cpu/run/simd/products.h"
#include "cpu/run/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace snugrt::cpu::HWY_NAMESPACE {

/// Calls visit(sums[row][v], row, first column of v) for each vector.
template <typename V, int Height, int Width, typename Visit>
HWY_INLINE void for_each_vector(V (&sums)[Height][Width], Visit visit) {
#pragma GCC unroll 8
  for (int row = 0; row < Height; ++row) {
#pragma GCC unroll 16
    for (int v = 0; v < Width; ++v) visit(sums[row][v], row, v * static_cast<int>(hn::MaxLanes(hn::DFromV<V>())));
  }
}

/// The sums are those from (first_row, first_column) on.
template <typename V, int Height, int Width>
HWY_INLINE void finish_vectors(V (&sums)[Height][Width], const Finish& finish, int64_t first_row,
                               int64_t first_column) {
  const hn::DFromV<V> d;
#pragma GCC unroll 1
  for (const Rows<const float>& whole : finish.addends) {
    if (whole.data == nullptr) break;
    const Rows<const float> addend = whole.from(first_row, first_column);
    for_each_vector(sums, [&](V& sum, int row, int column) SNUGRT_INLINE_LAMBDA {
      sum = hn::Add(sum, load(addend.data + row * addend.stride + column, d));
    });
  }
  const V low = hn::Set(d, finish.low);
  const V high = hn::Set(d, finish.high);
  const Rows<float> out = finish.out.from(first_row, first_column);
  for_each_vector(sums, [&](V& sum, int row, int column) SNUGRT_INLINE_LAMBDA {
    hn::StoreU(at_most(at_least(sum, low), high), d, out.data + row * out.stride + column);
  });
}

}  // namespace snugrt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
