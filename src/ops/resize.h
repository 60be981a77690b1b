#pragma once

#include <cstdint>
#include <vector>

#include "ops/map.h"

namespace snugrt::ops {

enum class Interpolation : std::uint8_t { Nearest, Linear, Cubic };

/// How a position in the output maps to one in the input. The names are ONNX's.
enum class Coordinates : std::uint8_t {
  HalfPixel,
  HalfPixelSymmetric,
  PytorchHalfPixel,
  AlignCorners,
  Asymmetric,
  TfHalfPixelForNearest,
  TfCropAndResize,
};

/// CeilIfShrinking is Floor on an axis that grows.
enum class NearestRounding : std::uint8_t { HalfDown, HalfUp, Floor, Ceil, CeilIfShrinking };

struct ResizeOptions {
  Interpolation interpolation = Interpolation::Nearest;
  Coordinates coordinates = Coordinates::HalfPixel;
  NearestRounding rounding = NearestRounding::HalfDown;
  double cubic_coefficient = -0.75;
  bool antialias = false;
  /// Taps outside the input get no weight, rather than repeating its edge.
  bool exclude_outside = false;
  /// AlignCorners spreads the input over extent * scale, which may be fractional, rather than over the output's size.
  bool fractional_corners = false;
  double extrapolation_value = 0;  ///< TfCropAndResize only.
};

struct ResizedAxis {
  int axis;
  Expr size;
  Value scale;  ///< An F32 scalar. If absent, it is size / extent.
  /// TfCropAndResize only: F32 scalars, as fractions of the extent.
  Value crop_start;
  Value crop_end;
  /// An F32 scalar near 1 / scale. If present, positions are multiplied by it, which rounds otherwise than dividing.
  Value step;
};

Value resize(Value x, std::vector<ResizedAxis> axes, const ResizeOptions& options);

/// Keys' cubic filter at a distance that is not negative.
Scalar cubic_weight(const Scalar& distance, double coefficient);

}  // namespace snugrt::ops
