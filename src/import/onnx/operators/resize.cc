#include "ops/resize.h"

#include <cmath>

#include "base/error.h"
#include "import/onnx/operators.h"
#include "ops/elementwise.h"
#include "ops/rearrange.h"
#include "ops/values.h"

namespace snugrt::onnx {
namespace {

using Targets = std::vector<ops::ResizedAxis>;

Value real(GraphBuilder& graph, const Expr& value) { return ops::convert(ops::from_expr(graph, value), DType::F32); }

/// floor(extent * scale), multiplied in float32 as ONNX Runtime does.
Expr scaled_extent(const Expr& extent, Value scale) {
  if (const auto known = ops::constant_reals(scale)) {
    const double factor = known->front();
    check(factor > 0 && factor < 1e9, "the scale {} is out of range", factor);
    // A scale such as 2 or 0.25 multiplies exactly, so the size stays an expression of the extent.
    constexpr std::int64_t kSteps = 64;
    const double steps = factor * kSteps;
    if (steps == std::floor(steps)) return extent * static_cast<std::int64_t>(steps) / kSteps;
  }
  return ops::to_size(ops::convert(ops::apply(Op::Mul, real(scale.graph(), extent), scale), DType::I64));
}

Targets by_scales(Value x, const Axes& axes, Value scales) {
  ops::require_shape(scales, {std::ssize(axes)}, "the scales");
  Targets targets;
  for (int i = 0; i < std::ssize(axes); ++i) {
    const Value scale = ops::pick(ops::convert(scales, DType::F32), 0, i);
    targets.push_back({x.axis(axes[i]), scaled_extent(x.dim(axes[i]), scale), scale});
  }
  return targets;
}

enum class AspectPolicy : std::uint8_t { Stretch, NotLarger, NotSmaller };

Targets by_sizes(Value x, const Axes& axes, Value sizes, AspectPolicy policy) {
  ops::require_shape(sizes, {std::ssize(axes)}, "the sizes");
  Targets targets;
  for (const Expr& size : ops::to_sizes(sizes)) targets.push_back({x.axis(axes[targets.size()]), size});
  if (policy == AspectPolicy::Stretch) return targets;

  GraphBuilder& graph = x.graph();
  Value scale;
  for (const ops::ResizedAxis& target : targets) {
    const Value ratio = ops::apply(Op::Div, real(graph, target.size), real(graph, x.dim(target.axis)));
    scale = scale ? ops::apply(policy == AspectPolicy::NotLarger ? Op::Min : Op::Max, scale, ratio) : ratio;
  }
  for (ops::ResizedAxis& target : targets) {
    target.scale = scale;
    target.size = ops::to_size(ops::elementwise(DType::I64, {scale, real(graph, x.dim(target.axis))},
                                                [](ops::Scalars s) { return s[0] * s[1] + 0.5; }));
  }
  return targets;
}

/// Upsample, and Resize before opset 11.
Results legacy_resize(Call& c) {
  Value scales = c.optional(1);
  if (c.has("scales")) {
    Values parts;
    for (const double scale : c.reals("scales")) parts.push_back(ops::full(c.graph(), DType::F32, {}, scale));
    scales = ops::stack(parts, 0);
  }
  const bool linear = c.choice<bool>("mode", {"nearest", "linear", "bilinear"});
  return ops::resize(c[0], by_scales(c[0], ops::axis_range(0, c[0].rank()), scales),
                     {linear ? ops::Interpolation::Linear : ops::Interpolation::Nearest, ops::Coordinates::Asymmetric,
                      ops::NearestRounding::CeilIfShrinking});
}

Results resize(Call& c) {
  if (c.opset() < 11) return legacy_resize(c);
  const ops::ResizeOptions options{
      .interpolation = c.choice<ops::Interpolation>("mode", {"nearest", "linear", "cubic"}),
      .coordinates =
          c.choice<ops::Coordinates>("coordinate_transformation_mode",
                                     {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                                      "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"}),
      .rounding =
          c.choice<ops::NearestRounding>("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}),
      .cubic_coefficient = c.real("cubic_coeff_a", -0.75),
      .antialias = c.flag("antialias"),
      .exclude_outside = c.flag("exclude_outside"),
      // ONNX's reference and PyTorch part here, and a file from PyTorch means what PyTorch computes.
      .fractional_corners = c.context().model().producer != "pytorch",
      .extrapolation_value = c.real("extrapolation_value", 0),
  };
  const Axes axes = c.integers("axes", ops::axis_range(0, c[0].rank()));
  const auto policy = c.choice<AspectPolicy>("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  const bool has_sizes = c.optional(3) && c[3].size() != 0;
  Targets targets = has_sizes ? by_sizes(c[0], axes, c[3], policy) : by_scales(c[0], axes, c[2]);

  if (options.coordinates == ops::Coordinates::TfCropAndResize) {
    const std::int64_t count = std::ssize(axes);
    const Value region = ops::convert(c[1], DType::F32);
    ops::require_shape(region, {2 * count}, "the region of interest");
    for (int i = 0; i < count; ++i) {
      targets[i].crop_start = ops::pick(region, 0, i);
      targets[i].crop_end = ops::pick(region, 0, count + i);
    }
  }
  return ops::resize(c[0], targets, options);
}

}  // namespace

Operators resize_operators() { return {{"Resize", resize}, {"Upsample", legacy_resize}}; }

}  // namespace snugrt::onnx
