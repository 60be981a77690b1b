#pragma once

#include <span>

#include "cpu/run/simd/products.h"

namespace snugrt::cpu {

/// The output pixels whose sums stay in registers together.
inline constexpr int64_t kDepthwisePixels = 8;
inline constexpr int64_t kMaxDepthwiseChannels = 128;

/// How a window moves along a line. Up to `taps` neighbouring pixels share each input that is loaded.
struct Slide {
  int taps = 1;             ///< Of each WindowPart.
  int stride = 1;           ///< In inputs.
  int64_t input_step = 1;   ///< The positions from one input to the next.
  int64_t output_step = 1;  ///< The same for pixels that share inputs. That many groups of pixels interleave.
};

Slide choose_slide(const WindowAxis<int64_t>& axis, DType type, int64_t channels);

/// Slide::taps taps of a window that lie along one line of the input.
struct WindowPart {
  int64_t line;      ///< In elements, from DepthwiseLine::input.
  int64_t position;  ///< Of its first tap, for output 0. It may lie in the padding.
  const float* weights;
};

struct DepthwiseLine {
  const std::byte* input;
  DType type;
  WindowAxis<int64_t> axis;
  int64_t pixel_stride;
  Slide slide;
  std::span<const WindowPart> parts;
  std::uint32_t* masks;  ///< Room for one for each part.
  /// Where the input lines begin that the next line of output adds to the window. They are fetched meanwhile.
  std::span<const int64_t> upcoming;
  int64_t weight_stride;
  int64_t channels;
  /// The finish changes nothing, and its output has room for whole groups of pixels.
  bool only_sums;
};

/// Row 0 of `finish` is the first of `pixels`.
void convolve_depthwise(const DepthwiseLine& line, Interval pixels, const Finish& finish);

}  // namespace snugrt::cpu
