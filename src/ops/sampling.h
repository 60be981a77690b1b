#pragma once

#include <cstdint>

#include "ops/map.h"
#include "ops/pooling.h"
#include "ops/resize.h"

// Reading x[N, C, spatial...] at fractional positions that a tensor gives.
namespace snugrt::ops {

enum class GridPadding : std::uint8_t { Zeros, Border, Reflection };

/// The grid is [N, output spatial..., axes]; its coordinates run from -1 to 1, the last spatial axis first.
Value grid_sample(Value x, Value grid, Interpolation interpolation, GridPadding padding, bool align_corners);
/// The grid that the matrices theta[N, axes, axes + 1] make of an image with these spatial extents.
Value affine_grid(Value theta, const Shape& extents, bool align_corners);

struct RoiAlignOptions {
  std::int64_t height = 1;
  std::int64_t width = 1;
  std::int64_t samples = 0;  ///< Along each side of a bin. Zero takes one for each pixel that it covers.
  double scale = 1;
  bool half_pixel = true;
  bool take_max = false;
};
/// Regions are rows of x1, y1, x2, y2, each in the image that `images` names. Gives [regions, C, height, width].
Value roi_align(Value x, Value regions, Value images, const RoiAlignOptions& options);

/// Regions are rows of image, x1, y1, x2, y2, rounded to whole pixels. A bin with no pixels gives zero.
Value max_roi_pool(Value x, Value regions, std::int64_t height, std::int64_t width, double scale);

/// A convolution whose taps move by offsets[N, offset_groups * taps * axes, output spatial...] and are weighted by the
/// mask, which may be absent.
Value deformable_conv(Value x, Value weight, Value offsets, Value mask, const PoolWindow& window, std::int64_t groups,
                      std::int64_t offset_groups);

}  // namespace snugrt::ops
