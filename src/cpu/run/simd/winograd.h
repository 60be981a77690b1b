#pragma once

#include "cpu/run/simd/products.h"

// The transforms of Winograd's F(4x4, 3x3). A tile of 6x6 inputs and a 3x3 filter become 6x6 points each, and the
// products of like points become 4x4 outputs: 36 multiplications for 144. Channel counts are whole chunks.
//
// With `whole`, each input and each weight is a pair of integers, as in Panels, and the points are pairs of I16 and
// their products I32. Those wrap, and still the outputs are exact if they are below kWholeOutputLimit in magnitude, and
// the inputs below kWholeInputLimit. It needs AVX2.
namespace snugrt::cpu::winograd {

inline constexpr int kOutputSide = 4;
inline constexpr int kSide = 6;
inline constexpr int kPoints = kSide * kSide;
inline constexpr int kWholeInputLimit = 32767 / 100;
inline constexpr int kWholeOutputLimit = 1 << 25;

/// `pixels` are the tile's, row-major. Point p goes to row p of `points`.
void transform_input(const float* const* pixels, int64_t channels, Rows<float> points, bool whole);

/// Makes one line of kSide points from a panel of filters, whose row t holds `count` weights of tap t.
void transform_filters(Rows<const std::byte> taps, int64_t count, int line, Rows<float> points, bool whole);

/// The outputs are row-major, and F32.
void transform_output(Rows<const float> points, int64_t channels, Rows<float> outputs, bool whole);

struct Magnitudes {
  int element = 0;
  int64_t sum = 0;  ///< Of a pixel's channels.
};

/// The pixels hold pairs of I16.
Magnitudes largest_magnitudes(Rows<const float> pixels, Extent extent);

}  // namespace snugrt::cpu::winograd
