#include "cpu/run/simd/winograd.h"

#include <algorithm>
#include <cstdlib>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/run/simd/winograd.cc"
#include "cpu/run/simd/dispatch.h"

#include <hwy/foreach_target.h>

#include "cpu/run/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace snugrt::cpu::HWY_NAMESPACE {
namespace {

using winograd::kOutputSide, winograd::kSide;

/// The transforms of one line, on lanes of type T.
template <typename T>
struct Line {
  static constexpr bool kReal = std::is_same_v<T, float>;
  // The polynomials are evaluated at 0, +-kA, +-kB and infinity. Floats lose less to rounding than at 1 and 2.
  static constexpr float kA = kReal ? 0.625F : 1;
  static constexpr float kB = kReal ? 1.5F : 2;
  static constexpr float kAA = kA * kA;
  static constexpr float kBB = kB * kB;
  /// The outputs come out multiplied by this, which makes the scales whole.
  static constexpr float kGain = kReal ? 1 : 24;
  // Lagrange's divisors. The output transform applies them, since the filter transform runs far more often.
  static constexpr float kScaleZero = kGain / (kAA * kBB);
  static constexpr float kScaleA = kGain / (2 * kAA * (kAA - kBB));
  static constexpr float kScaleB = kGain / (2 * kBB * (kBB - kAA));

  using Tag = hn::Repartition<T, Floats>;
  static HWY_INLINE auto own(Vector x) { return hn::BitCast(Tag(), x); }
  static HWY_INLINE Vector add(Vector x, Vector y) { return as_floats(hn::Add(own(x), own(y))); }
  static HWY_INLINE Vector sub(Vector x, Vector y) { return as_floats(hn::Sub(own(x), own(y))); }
  static HWY_INLINE Vector times(float factor, Vector x) {
    return as_floats(hn::Mul(hn::Set(Tag(), static_cast<T>(factor)), own(x)));
  }
  /// y + factor * x
  static HWY_INLINE Vector plus(float factor, Vector x, Vector y) {
    return kReal ? hn::MulAdd(all(factor), x, y) : add(y, times(factor, x));
  }
  /// y - factor * x
  static HWY_INLINE Vector minus(float factor, Vector x, Vector y) {
    return kReal ? hn::NegMulAdd(all(factor), x, y) : sub(y, times(factor, x));
  }

  template <typename Get, typename Put>
  static HWY_INLINE void input(Get get, Put put) {
    const Vector d1 = get(1);
    const Vector d2 = get(2);
    const Vector d3 = get(3);
    const Vector d4 = get(4);
    put(0, plus(kAA * kBB, get(0), minus(kAA + kBB, d2, d4)));
    const Vector even_a = minus(kBB, d2, d4);
    const Vector odd_a = minus(kBB, d1, d3);
    put(1, plus(kA, odd_a, even_a));
    put(2, minus(kA, odd_a, even_a));
    const Vector even_b = minus(kAA, d2, d4);
    const Vector odd_b = minus(kAA, d1, d3);
    put(3, plus(kB, odd_b, even_b));
    put(4, minus(kB, odd_b, even_b));
    put(5, plus(kAA * kBB, d1, minus(kAA + kBB, d3, get(5))));
  }

  template <typename Get, typename Put>
  static HWY_INLINE void output(Get get, Put put) {
    const Vector even_a = add(get(1), get(2));
    const Vector odd_a = sub(get(1), get(2));
    const Vector even_b = add(get(3), get(4));
    const Vector odd_b = sub(get(3), get(4));
    put(0, plus(kScaleA, even_a, plus(kScaleB, even_b, times(kScaleZero, get(0)))));
    put(1, plus(kScaleA * kA, odd_a, times(kScaleB * kB, odd_b)));
    put(2, plus(kScaleA * kAA, even_a, times(kScaleB * kBB, even_b)));
    put(3, plus(kScaleA * kAA * kA, odd_a, plus(kScaleB * kBB * kB, odd_b, times(kGain, get(5)))));
  }

  /// Divides by the gain of both axes, 9 * 64. Nine has an inverse modulo 2^32, so only the 64 costs range.
  static HWY_INLINE Vector finished(Vector sum) {
    if constexpr (kReal) return sum;
    constexpr std::int32_t kInverseOfNine = 0x38e38e39;
    return hn::ConvertTo(Floats(), hn::ShiftRight<6>(hn::Mul(as_integers(sum), hn::Set(Integers(), kInverseOfNine))));
  }

  /// `tap(x, i)` is column x of the filter, already evaluated down its rows.
  template <typename Tap>
  static HWY_INLINE void filters(int64_t count, Rows<float> points, Tap tap) {
    for (int64_t i = 0; i < count; i += kWidth) {
      const Vector g0 = tap(0, i);
      const Vector g1 = tap(1, i);
      const Vector g2 = tap(2, i);
      const Vector even_a = plus(kAA, g2, g0);
      const Vector even_b = plus(kBB, g2, g0);
      float* const out = points.data + i;
      store(g0, out);
      store(plus(kA, g1, even_a), out + points.stride);
      store(minus(kA, g1, even_a), out + 2 * points.stride);
      store(plus(kB, g1, even_b), out + 3 * points.stride);
      store(minus(kB, g1, even_b), out + 4 * points.stride);
      store(g2, out + 5 * points.stride);
    }
  }
};

// Both two-dimensional transforms go a chunk at a time, so that each cache line is read or written at one go.

template <typename L>
void input_to_points(const float* const* pixels, int64_t channels, Rows<float> points) {
  for (int64_t chunk = 0; chunk < channels; chunk += kChunk) {
    alignas(64) float half[kSide][kSide][kChunk];
#pragma GCC unroll 1
    for (int x = 0; x < kSide; ++x) {
      for (int64_t c = 0; c < kChunk; c += kWidth) {
        L::input([&](int y) SNUGRT_INLINE_LAMBDA { return load(pixels[y * kSide + x] + chunk + c); },
                 [&](int y, Vector value) SNUGRT_INLINE_LAMBDA { store(value, half[y][x] + c); });
      }
    }
#pragma GCC unroll 1
    for (int y = 0; y < kSide; ++y) {
      float* const line = points.data + y * kSide * points.stride + chunk;
      for (int64_t c = 0; c < kChunk; c += kWidth) {
        L::input([&](int x) SNUGRT_INLINE_LAMBDA { return load(half[y][x] + c); },
                 [&](int x, Vector value) SNUGRT_INLINE_LAMBDA { store(value, line + x * points.stride + c); });
      }
    }
  }
}

template <typename L>
void points_to_output(Rows<const float> points, int64_t channels, Rows<float> outputs) {
  for (int64_t chunk = 0; chunk < channels; chunk += kChunk) {
    alignas(64) float half[kSide][kOutputSide][kChunk];
#pragma GCC unroll 1
    for (int y = 0; y < kSide; ++y) {
      const float* const line = points.data + y * kSide * points.stride + chunk;
      for (int64_t c = 0; c < kChunk; c += kWidth) {
        L::output([&](int x) SNUGRT_INLINE_LAMBDA { return load(line + x * points.stride + c); },
                  [&](int x, Vector value) SNUGRT_INLINE_LAMBDA { store(value, half[y][x] + c); });
      }
    }
#pragma GCC unroll 1
    for (int x = 0; x < kOutputSide; ++x) {
      float* const column = outputs.data + x * outputs.stride + chunk;
      for (int64_t c = 0; c < kChunk; c += kWidth) {
        L::output([&](int y) SNUGRT_INLINE_LAMBDA { return load(half[y][x] + c); },
                  [&](int y, Vector value) SNUGRT_INLINE_LAMBDA {
                    store(L::finished(value), column + y * kOutputSide * outputs.stride + c);
                  });
      }
    }
  }
}

template <typename L, typename Weight>
void filters_to_points(Rows<const std::byte> taps, int64_t count, int line, Rows<float> points) {
  const auto weight = [taps](int y, int x, int64_t i) SNUGRT_INLINE_LAMBDA {
    return load(reinterpret_cast<const Weight*>(taps.from(3 * y + x, 0).data) + i);
  };
  if (line == 0 || line == kSide - 1) {
    const int y = line == 0 ? 0 : 2;
    return L::filters(count, points, [&](int x, int64_t i) SNUGRT_INLINE_LAMBDA { return weight(y, x, i); });
  }
  const float at = (line <= 2 ? L::kA : L::kB) * (line % 2 == 1 ? 1.0F : -1.0F);
  L::filters(count, points, [&](int x, int64_t i) SNUGRT_INLINE_LAMBDA {
    return L::plus(at, L::plus(at, weight(2, x, i), weight(1, x, i)), weight(0, x, i));
  });
}

/// Narrower vectors cannot all be cut into I16, and are never asked to.
using Pairs = Line<std::conditional_t<(kWidth >= 8), std::int16_t, std::int32_t>>;

void transform_input(const float* const* pixels, int64_t channels, Rows<float> points, bool whole) {
  (whole ? input_to_points<Pairs> : input_to_points<Line<float>>)(pixels, channels, points);
}

void transform_filters(Rows<const std::byte> taps, int64_t count, int line, Rows<float> points, bool whole) {
  (whole ? filters_to_points<Pairs, BytePair> : filters_to_points<Line<float>, float>)(taps, count, line, points);
}

void transform_output(Rows<const float> points, int64_t channels, Rows<float> outputs, bool whole) {
  (whole ? points_to_output<Line<std::int32_t>> : points_to_output<Line<float>>)(points, channels, outputs);
}

winograd::Magnitudes largest_magnitudes(Rows<const float> pixels, Extent extent) {
  std::uint16_t element = 0;
  std::uint32_t sum = 0;
  for (int64_t pixel = 0; pixel < extent.rows; ++pixel) {
    const auto* values = reinterpret_cast<const std::int16_t*>(pixels.from(pixel, 0).data);
    std::uint32_t total = 0;
    for (int64_t i = 0; i < 2 * extent.columns; ++i) {
      const auto magnitude = static_cast<std::uint16_t>(std::abs(values[i]));
      element = std::max(element, magnitude);
      total += magnitude;
    }
    sum = std::max(sum, total);
  }
  return {element, sum};
}

}  // namespace
}  // namespace snugrt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace snugrt::cpu::winograd {

void transform_input(const float* const* pixels, int64_t channels, Rows<float> points, bool whole) {
  SNUGRT_DISPATCH(transform_input)(pixels, channels, points, whole);
}

void transform_filters(Rows<const std::byte> taps, int64_t count, int line, Rows<float> points, bool whole) {
  SNUGRT_DISPATCH(transform_filters)(taps, count, line, points, whole);
}

void transform_output(Rows<const float> points, int64_t channels, Rows<float> outputs, bool whole) {
  SNUGRT_DISPATCH(transform_output)(points, channels, outputs, whole);
}

Magnitudes largest_magnitudes(Rows<const float> pixels, Extent extent) {
  return SNUGRT_DISPATCH(largest_magnitudes)(pixels, extent);
}

}  // namespace snugrt::cpu::winograd
#endif
