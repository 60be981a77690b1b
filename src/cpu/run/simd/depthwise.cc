#include "cpu/run/simd/products.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/run/simd/depthwise.cc"
#include "cpu/run/simd/dispatch.h"

#include <hwy/foreach_target.h>

#include "cpu/run/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace snugrt::cpu::HWY_NAMESPACE {
namespace {

/// Pixels x Vectors sums stay in registers through all the taps, and the pixels share each load of the weights.
template <typename T, int Pixels, int Vectors, typename D>
HWY_INLINE void convolve_patch(D d, const DepthwiseRun& run, int64_t pixel, int64_t channel) {
  constexpr int64_t kLanes = hn::MaxLanes(D());
  const int64_t step = run.pixel_step;
  const T* input = reinterpret_cast<const T*>(run.input) + pixel * step + channel;
  hn::Vec<D> totals[Pixels][Vectors];
  for (int p = 0; p < Pixels; ++p) {
    for (int v = 0; v < Vectors; ++v) totals[p][v] = hn::Zero(d);
  }
  for (const Tap *tap = run.taps, *end = tap + run.tap_count; tap != end; ++tap) {
    const T* at = input + tap->input;
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) {
      const auto weights = load(tap->weights + channel + v * kLanes, d);
#pragma GCC unroll 4
      for (int p = 0; p < Pixels; ++p) {
        totals[p][v] = hn::MulAdd(load(at + p * step + v * kLanes, d), weights, totals[p][v]);
      }
    }
  }
  const int64_t channels = run.channels;
  float* out = run.sums + pixel * channels + channel;
  for (int p = 0; p < Pixels; ++p) {
    for (int v = 0; v < Vectors; ++v) hn::StoreU(totals[p][v], d, out + p * channels + v * kLanes);
  }
}

/// The last vector overlaps the one before it.
template <typename T, int Pixels, typename D>
HWY_INLINE void convolve_pixels(D d, const DepthwiseRun& run, int64_t pixel) {
  constexpr int64_t kLanes = hn::MaxLanes(D());
  constexpr int kVectors = Pixels == 1 ? 4 : 2;
  int64_t channel = 0;
  if constexpr (kLanes > 1) {
    for (; channel + kVectors * kLanes <= run.channels; channel += kVectors * kLanes) {
      convolve_patch<T, Pixels, kVectors>(d, run, pixel, channel);
    }
  }
  for (; channel < run.channels; channel += kLanes) {
    convolve_patch<T, Pixels, 1>(d, run, pixel, std::min(channel, run.channels - kLanes));
  }
}

template <typename T, typename D>
void convolve(D d, const DepthwiseRun& run) {
  int64_t pixel = 0;
  for (; pixel + 4 <= run.pixels; pixel += 4) convolve_pixels<T, 4>(d, run, pixel);
  for (; pixel < run.pixels; ++pixel) convolve_pixels<T, 1>(d, run, pixel);
}

void convolve_depthwise(const DepthwiseRun& run) {
  with_float_type(run.type, [&]<typename T>(T) HWY_ATTR {
    if (run.channels >= kWidth) return convolve<T>(Floats(), run);
    convolve<T>(hn::CappedTag<float, 1>(), run);
  });
}

}  // namespace
}  // namespace snugrt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace snugrt::cpu {

void convolve_depthwise(const DepthwiseRun& run) { SNUGRT_DISPATCH(convolve_depthwise)(run); }

}  // namespace snugrt::cpu
#endif
