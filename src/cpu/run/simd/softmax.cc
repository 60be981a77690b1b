#include "cpu/run/simd/softmax.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/run/simd/softmax.cc"
#include "cpu/run/simd/dispatch.h"

#include <hwy/foreach_target.h>

#include "cpu/run/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace snugrt::cpu::HWY_NAMESPACE {
namespace {

void scale_floats(float* values, int64_t count, float factor) {
  for (int64_t i = 0; i < count; i += kWidth) store(hn::Mul(load(values + i), all(factor)), values + i);
}

/// The maximum may miss a NaN, but that score's weight is NaN, and so is the sum.
void advance_softmax(const float* scores, int64_t count, int64_t padded, RunningSoftmax& state, float* weights,
                     float* outputs, int64_t output_count) {
  const Floats d;
  const Vector nothing = all(-math::kInfinity);
  const int64_t whole = count - count % kWidth;
  Vector rest = nothing;
  if (whole < count) {
    float last[kWidth];
    for (int64_t i = 0; i < kWidth; ++i) last[i] = whole + i < count ? scores[whole + i] : -math::kInfinity;
    rest = load(last);
  }

  Vector maxima = hn::Max(rest, all(state.max));
  for (int64_t i = 0; i < whole; i += kWidth) maxima = hn::Max(load(scores + i), maxima);
  const float max = hn::GetLane(hn::MaxOfLanes(d, maxima));
  const Vector shift = all(max == -math::kInfinity ? 0 : max);

  Vector sums = all(0);
  const auto weigh = [&](Vector score, int64_t i) HWY_ATTR {
    const Vector weight = math::exp_of_negative(hn::Sub(score, shift));
    store(weight, weights + i);
    sums = hn::Add(sums, weight);
  };
  int64_t i = 0;
  for (; i < whole; i += kWidth) weigh(load(scores + i), i);
  if (whole < count) {
    weigh(rest, i);
    i += kWidth;
  }
  for (; i < padded; i += kWidth) store(all(0), weights + i);

  if (max != state.max && state.max != -math::kInfinity) {
    const float factor = hn::GetLane(math::exp_of_negative(all(state.max - max)));
    state.sum *= factor;
    scale_floats(outputs, output_count, factor);
  }
  state = {max, state.sum + sum_of(sums)};
}

}  // namespace
}  // namespace snugrt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace snugrt::cpu {

void advance_softmax(const float* scores, int64_t count, int64_t padded, RunningSoftmax& state, float* weights,
                     float* outputs, int64_t output_count) {
  SNUGRT_DISPATCH(advance_softmax)(scores, count, padded, state, weights, outputs, output_count);
}

void scale_floats(float* values, int64_t count, float factor) { SNUGRT_DISPATCH(scale_floats)(values, count, factor); }

}  // namespace snugrt::cpu
#endif
