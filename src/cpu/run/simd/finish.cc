#include "cpu/run/simd/products.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/run/simd/finish.cc"
#include "cpu/run/simd/dispatch.h"

#include <hwy/foreach_target.h>

#include "cpu/run/simd/finish-inl.h"

HWY_BEFORE_NAMESPACE();
namespace snugrt::cpu::HWY_NAMESPACE {
namespace {

/// Finishes as many whole groups of Count vectors as the columns from `column` on hold, and returns their end.
template <int Count, typename D>
HWY_INLINE int64_t finish_columns(D d, Rows<float> sums, Extent extent, int64_t column, const Finish& finish) {
  constexpr int64_t kStep = Count * hn::MaxLanes(D());
  const int64_t end = extent.columns - (extent.columns - column) % kStep;
  for (int64_t row = 0; row < extent.rows && column < end; ++row) {
    for (int64_t first = column; first < end; first += kStep) {
      hn::Vec<D> vectors[1][Count];
      for_each_vector(vectors, [&](hn::Vec<D>& sum, int, int offset) SNUGRT_INLINE_LAMBDA {
        sum = load(sums.data + row * sums.stride + first + offset, d);
      });
      finish_vectors(vectors, finish, row, first);
    }
  }
  return end;
}

void finish_sums(Rows<float> sums, Extent extent, const Finish& shared) {
  // A copy, so that the compiler knows that no store changes it.
  const Finish finish = shared;
  int64_t column = finish_columns<4>(Floats(), sums, extent, 0, finish);
  column = finish_columns<1>(Floats(), sums, extent, column, finish);
  column = finish_columns<1>(hn::CappedTag<float, 4>(), sums, extent, column, finish);
  finish_columns<1>(hn::CappedTag<float, 1>(), sums, extent, column, finish);
}

}  // namespace
}  // namespace snugrt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace snugrt::cpu {

void finish_sums(Rows<float> sums, Extent extent, const Finish& finish) {
  SNUGRT_DISPATCH(finish_sums)(sums, extent, finish);
}

}  // namespace snugrt::cpu
#endif
