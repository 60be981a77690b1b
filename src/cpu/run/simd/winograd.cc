#include "cpu/run/simd/winograd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/run/simd/winograd.cc"
#include "cpu/run/simd/dispatch.h"

#include <hwy/foreach_target.h>

#include "cpu/run/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace snugrt::cpu::HWY_NAMESPACE {
namespace {

using winograd::kOutputSide, winograd::kSide;

// The polynomials are evaluated at 0, +-kA, +-kB and infinity. These lose less to rounding than the usual 1 and 2.
constexpr float kA = 0.625F;
constexpr float kB = 1.5F;
constexpr float kAA = kA * kA;
constexpr float kBB = kB * kB;
// Lagrange's divisors. The output transform applies them, since the filter transform runs far more often.
constexpr float kScaleZero = 1 / (kAA * kBB);
constexpr float kScaleA = 1 / (2 * kAA * (kAA - kBB));
constexpr float kScaleB = 1 / (2 * kBB * (kBB - kAA));

/// factor * x + y
HWY_INLINE Vector mix(float factor, Vector x, Vector y) { return hn::MulAdd(all(factor), x, y); }

template <typename Get, typename Put>
HWY_INLINE void input_line(Get get, Put put) {
  const Vector d1 = get(1);
  const Vector d2 = get(2);
  const Vector d3 = get(3);
  const Vector d4 = get(4);
  put(0, mix(kAA * kBB, get(0), mix(-kAA - kBB, d2, d4)));
  const Vector even_a = mix(-kBB, d2, d4);
  const Vector odd_a = mix(-kBB, d1, d3);
  put(1, mix(kA, odd_a, even_a));
  put(2, hn::NegMulAdd(all(kA), odd_a, even_a));
  const Vector even_b = mix(-kAA, d2, d4);
  const Vector odd_b = mix(-kAA, d1, d3);
  put(3, mix(kB, odd_b, even_b));
  put(4, hn::NegMulAdd(all(kB), odd_b, even_b));
  put(5, mix(kAA * kBB, d1, mix(-kAA - kBB, d3, get(5))));
}

template <typename Get, typename Put>
HWY_INLINE void output_line(Get get, Put put) {
  const Vector even_a = hn::Add(get(1), get(2));
  const Vector odd_a = hn::Sub(get(1), get(2));
  const Vector even_b = hn::Add(get(3), get(4));
  const Vector odd_b = hn::Sub(get(3), get(4));
  put(0, mix(kScaleA, even_a, mix(kScaleB, even_b, hn::Mul(all(kScaleZero), get(0)))));
  put(1, mix(kScaleA * kA, odd_a, hn::Mul(all(kScaleB * kB), odd_b)));
  put(2, mix(kScaleA * kAA, even_a, hn::Mul(all(kScaleB * kBB), even_b)));
  put(3, mix(kScaleA * kAA * kA, odd_a, mix(kScaleB * kBB * kB, odd_b, get(5))));
}

// Both two-dimensional transforms go a chunk at a time, so that each cache line is read or written at one go.

void transform_input(const float* const* pixels, int64_t channels, Rows<float> points) {
  for (int64_t chunk = 0; chunk < channels; chunk += kChunk) {
    alignas(64) float half[kSide][kSide][kChunk];
#pragma GCC unroll 1
    for (int x = 0; x < kSide; ++x) {
      for (int64_t c = 0; c < kChunk; c += kWidth) {
        input_line([&](int y) SNUGRT_INLINE_LAMBDA { return load(pixels[y * kSide + x] + chunk + c); },
                   [&](int y, Vector value) SNUGRT_INLINE_LAMBDA { store(value, half[y][x] + c); });
      }
    }
#pragma GCC unroll 1
    for (int y = 0; y < kSide; ++y) {
      float* const line = points.data + y * kSide * points.stride + chunk;
      for (int64_t c = 0; c < kChunk; c += kWidth) {
        input_line([&](int x) SNUGRT_INLINE_LAMBDA { return load(half[y][x] + c); },
                   [&](int x, Vector value) SNUGRT_INLINE_LAMBDA { store(value, line + x * points.stride + c); });
      }
    }
  }
}

void transform_output(Rows<const float> points, int64_t channels, Rows<float> outputs) {
  for (int64_t chunk = 0; chunk < channels; chunk += kChunk) {
    alignas(64) float half[kSide][kOutputSide][kChunk];
#pragma GCC unroll 1
    for (int y = 0; y < kSide; ++y) {
      const float* const line = points.data + y * kSide * points.stride + chunk;
      for (int64_t c = 0; c < kChunk; c += kWidth) {
        output_line([&](int x) SNUGRT_INLINE_LAMBDA { return load(line + x * points.stride + c); },
                    [&](int x, Vector value) SNUGRT_INLINE_LAMBDA { store(value, half[y][x] + c); });
      }
    }
#pragma GCC unroll 1
    for (int x = 0; x < kOutputSide; ++x) {
      float* const column = outputs.data + x * outputs.stride + chunk;
      for (int64_t c = 0; c < kChunk; c += kWidth) {
        output_line([&](int y) SNUGRT_INLINE_LAMBDA { return load(half[y][x] + c); },
                    [&](int y, Vector value)
                        SNUGRT_INLINE_LAMBDA { store(value, column + y * kOutputSide * outputs.stride + c); });
      }
    }
  }
}

/// `tap(x, i)` is column x of the filter, already evaluated down its rows.
template <typename Tap>
HWY_INLINE void filter_lines(int64_t count, Rows<float> points, Tap tap) {
  for (int64_t i = 0; i < count; i += kWidth) {
    const Vector g0 = tap(0, i);
    const Vector g1 = tap(1, i);
    const Vector g2 = tap(2, i);
    const Vector even_a = mix(kAA, g2, g0);
    const Vector even_b = mix(kBB, g2, g0);
    float* const out = points.data + i;
    store(g0, out);
    store(mix(kA, g1, even_a), out + points.stride);
    store(hn::NegMulAdd(all(kA), g1, even_a), out + 2 * points.stride);
    store(mix(kB, g1, even_b), out + 3 * points.stride);
    store(hn::NegMulAdd(all(kB), g1, even_b), out + 4 * points.stride);
    store(g2, out + 5 * points.stride);
  }
}

void transform_filters(Rows<const float> taps, int64_t count, int line, Rows<float> points) {
  const auto weight = [taps](int y, int x, int64_t i)
                          SNUGRT_INLINE_LAMBDA { return load(taps.data + (3 * y + x) * taps.stride + i); };
  if (line == 0 || line == kSide - 1) {
    const int y = line == 0 ? 0 : 2;
    return filter_lines(count, points, [&](int x, int64_t i) SNUGRT_INLINE_LAMBDA { return weight(y, x, i); });
  }
  const float at = (line <= 2 ? kA : kB) * (line % 2 == 1 ? 1.0F : -1.0F);
  filter_lines(count, points, [&](int x, int64_t i) SNUGRT_INLINE_LAMBDA {
    return mix(at, mix(at, weight(2, x, i), weight(1, x, i)), weight(0, x, i));
  });
}

}  // namespace
}  // namespace snugrt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace snugrt::cpu::winograd {

void transform_input(const float* const* pixels, int64_t channels, Rows<float> points) {
  SNUGRT_DISPATCH(transform_input)(pixels, channels, points);
}

void transform_filters(Rows<const float> taps, int64_t count, int line, Rows<float> points) {
  SNUGRT_DISPATCH(transform_filters)(taps, count, line, points);
}

void transform_output(Rows<const float> points, int64_t channels, Rows<float> outputs) {
  SNUGRT_DISPATCH(transform_output)(points, channels, outputs);
}

}  // namespace snugrt::cpu::winograd
#endif
