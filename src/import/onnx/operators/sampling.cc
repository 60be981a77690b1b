#include "ops/sampling.h"

#include "base/error.h"
#include "import/onnx/operators.h"
#include "import/onnx/operators/window.h"
#include "ops/arithmetic.h"
#include "ops/rearrange.h"
#include "ops/values.h"

namespace snugrt::onnx {
namespace {

Results grid_sample(Call& c) {
  // Opset 20 dropped the prefix "bi".
  const int mode = c.choice<int>("mode", {"nearest", "linear", "cubic", "bilinear", "bicubic"}, "linear");
  return ops::grid_sample(c[0], c[1], static_cast<ops::Interpolation>(mode > 2 ? mode - 2 : mode),
                          c.choice<ops::GridPadding>("padding_mode", {"zeros", "border", "reflection"}),
                          c.flag("align_corners"));
}

Results roi_align(Call& c) {
  const bool half_pixel = c.choice<bool>("coordinate_transformation_mode", {"output_half_pixel", "half_pixel"},
                                         c.opset() < 16 ? "output_half_pixel" : "half_pixel");
  return ops::roi_align(c[0], c[1], c[2],
                        {c.positive("output_height", 1), c.positive("output_width", 1), c.integer("sampling_ratio", 0),
                         c.real("spatial_scale", 1), half_pixel, c.choice<bool>("mode", {"avg", "max"})});
}

Results max_roi_pool(Call& c) {
  const Call::Integers bins = c.integers("pooled_shape");
  check(bins.size() == 2 && bins[0] > 0 && bins[1] > 0, "attribute 'pooled_shape' must be two positive integers");
  return ops::max_roi_pool(c[0], c[1], bins[0], bins[1], c.real("spatial_scale", 1));
}

Results deform_conv(Call& c) {
  const ops::PoolWindow window = read_padded_window(c, c[0], read_taps(c, c[1]));
  const Value y = ops::deformable_conv(c[0], c[1], c[2], c.optional(4), window, c.positive("group", 1),
                                       c.positive("offset_group", 1));
  return ops::plus_optional(y, ops::along_axis(c.optional(3), y, 1));
}

}  // namespace

Operators sampling_operators() {
  return {
      {"AffineGrid", SNUGRT_BUILD(ops::affine_grid(c[0], ops::part(ops::to_sizes(c[1]), 2), c.flag("align_corners")))},
      {"DeformConv", deform_conv},
      {"GridSample", grid_sample},
      {"GridSample", grid_sample, kMicrosoft},
      {"MaxRoiPool", max_roi_pool},
      {"RoiAlign", roi_align},
  };
}

}  // namespace snugrt::onnx
