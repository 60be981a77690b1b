#pragma once

#include "cpu/run/simd/products.h"

// The transforms of Winograd's F(4x4, 3x3). A tile of 6x6 inputs and a 3x3 filter become 6x6 points each, and the
// products of like points become 4x4 outputs: 36 multiplications for 144. Channel counts are whole chunks.
namespace snugrt::cpu::winograd {

inline constexpr int kOutputSide = 4;
inline constexpr int kSide = 6;
inline constexpr int kPoints = kSide * kSide;

/// `pixels` are the tile's, row-major. Point p goes to row p of `points`.
void transform_input(const float* const* pixels, int64_t channels, Rows<float> points);

/// Makes one line of kSide points from a panel of filters, whose row t holds `count` weights of tap t.
void transform_filters(Rows<const float> taps, int64_t count, int line, Rows<float> points);

/// The outputs are row-major.
void transform_output(Rows<const float> points, int64_t channels, Rows<float> outputs);

}  // namespace snugrt::cpu::winograd
