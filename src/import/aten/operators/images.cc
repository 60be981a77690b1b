// Pooling, resizing and sampling.

#include <cmath>

#include "base/error.h"
#include "import/aten/operators.h"
#include "ops/arithmetic.h"
#include "ops/elementwise.h"
#include "ops/pooling.h"
#include "ops/rearrange.h"
#include "ops/reduce.h"
#include "ops/resize.h"
#include "ops/sampling.h"
#include "ops/values.h"
#include "ops/views.h"

namespace snugrt::aten {
namespace {

using ops::Interpolation;
using ops::joined;
using ops::part;

/// `function` of x as [N, C, spatial...], whatever axes it has before its last `axes`.
Value on_images(Value x, int axes, const std::function<Value(Value)>& function) {
  if (x.rank() == axes + 2) return function(x);
  return ops::squeeze(function(ops::unsqueeze(x, {0})), {0});
}

ops::PoolWindow window_of(Call& c, int axes) {
  const Operand stride = c.named("stride");
  const Operand dilation = c.named("dilation");
  const Shape pads = c.named("padding").exprs(axes);
  return {.taps = c[1].exprs(axes),
          .strides = (stride.list().empty() ? c[1] : stride).integers(axes),
          .dilations = dilation ? dilation.integers(axes) : Axes(axes, 1),
          .pads_before = pads,
          .pads_after = pads,
          .ceil_mode = c.named("ceil_mode").flag()};
}

template <int kAxes>
Results max_pool(Call& c) {
  const ops::PoolWindow window = window_of(c, kAxes);
  const Value values = on_images(c[0], kAxes, [&](Value x) { return ops::max_pool(x, window); });
  if (c.result_count() == 1 || !c.uses_result(1)) return values;
  const Value positions = on_images(c[0], kAxes, [&](Value x) {
    return ops::apply(Op::Rem, ops::max_pool_indices(x, window),
                      ops::from_expr(c.graph(), sym::product(part(x.shape(), 2))));
  });
  return std::vector{values, positions};
}

template <int kAxes>
Results average_pool(Call& c) {
  check(is_float(c.dtype()), "integers cannot be averaged");
  const bool count_padding = c.named("count_include_pad").flag();
  return on_images(c[0], kAxes, [&](Value x) { return ops::average_pool(x, window_of(c, kAxes), count_padding); });
}

/// Window i of n covers floor(i * extent / n) to ceil((i + 1) * extent / n).
template <Op kOp, int kAxes>
Results adaptive_pool(Call& c) {
  const Value x = c[0];
  check(is_float(x.dtype()), "integers cannot be pooled adaptively");
  const int first = x.rank() - kAxes;
  const Shape sizes = c[1].exprs(kAxes);
  if (sym::product(sizes) == 1) {
    const Axes axes = ops::axis_range(first, x.rank());
    return kOp == Op::Add ? ops::mean(x, axes, true) : ops::reduce(kOp, x, axes, true);
  }
  Shape longest;
  for (int axis = 0; axis < kAxes; ++axis) {
    const Expr& extent = x.dim(first + axis);
    longest.push_back(sym::ceil_div(extent, sizes[axis]) + sym::min(extent % sizes[axis], 1));
  }
  return ops::map_reduce(c.graph(), x.dtype(), joined({part(x.shape(), 0, first), sizes}), kOp, longest,
                         [&](Point& point) {
                           Index index = point.at();
                           Index inside;
                           Expr count = 1;
                           for (int axis = 0; axis < kAxes; ++axis) {
                             const Expr& extent = x.dim(first + axis);
                             const Expr start = index[first + axis] * extent / sizes[axis];
                             const Expr end = sym::ceil_div((index[first + axis] + 1) * extent, sizes[axis]);
                             index[first + axis] = start + point.inner()[axis];
                             inside.push_back(end - 1 - index[first + axis]);
                             count *= end - start;
                           }
                           const Scalar element = point.load(x, index, inside);
                           if (kOp == Op::Max) return select(point.holds(inside), element, -ops::kInfinity);
                           return select(point.holds(inside), element, 0) / convert(point.index(count), element.type());
                         });
}

/// floor(extent * factor). Factors with a short binary expansion keep it an expression.
Expr scaled_extent(GraphBuilder& graph, const Expr& extent, double factor) {
  constexpr std::int64_t kDenominator = 1024;
  if (const double numerator = factor * kDenominator; numerator == std::floor(numerator)) {
    return extent * static_cast<std::int64_t>(numerator) / kDenominator;
  }
  const Value real = ops::convert(ops::from_expr(graph, extent), DType::F64);
  return ops::to_size(ops::convert(ops::scaled(real, factor), DType::I64));
}

/// PyTorch multiplies positions by this float, and its rounding decides which pixel is the nearest.
Value step_of(GraphBuilder& graph, const Expr& extent, const Expr& size, const Operand& factor) {
  if (factor) return ops::full(graph, DType::F32, {}, 1 / factor.real());
  return ops::map(graph, DType::F32, {},
                  [&](Point& point) { return ops::real(point, extent) / ops::real(point, size); });
}

Results resize(Call& c, ops::ResizeOptions options) {
  const Value x = c[0];
  const Operand corners = c.named("align_corners");
  if (corners && corners.flag()) options.coordinates = ops::Coordinates::AlignCorners;
  check(is_float(x.dtype()) || options.interpolation == Interpolation::Nearest, "integers cannot be interpolated");
  std::vector<Operand> factors = c.named("scale_factors").list();
  // The other overloads end with one optional factor for each axis.
  for (int axis = 2; !c.named("scale_factors") && axis < x.rank(); ++axis)
    factors.push_back(c[axis + (corners ? 1 : 0)]);

  std::vector<ops::ResizedAxis> axes;
  for (int axis = 2; axis < x.rank(); ++axis) {
    const Operand& factor = factors.at(axis - 2);
    const Expr size = c[1] ? c[1].exprs().at(axis - 2) : scaled_extent(c.graph(), x.dim(axis), factor.real());
    ops::ResizedAxis& resized = axes.emplace_back(ops::ResizedAxis{axis, size, factor.as(DType::F32)});
    if (options.interpolation == Interpolation::Nearest) resized.step = step_of(c.graph(), x.dim(axis), size, factor);
    // These modes copy an axis that a factor just above 1 leaves at its size.
    const bool copies = options.interpolation == Interpolation::Linear
                            ? !options.antialias
                            : options.coordinates == ops::Coordinates::Asymmetric;
    if (!copies || !factor || factor.real() <= 1 || factor.real() >= 2) continue;
    const Value unchanged = ops::convert(ops::from_expr(c.graph(), sym::equal(size, x.dim(axis))), DType::Bool);
    Value& ratio = resized.step ? resized.step : resized.scale;
    ratio = ops::where(unchanged, ops::scalar_like(ratio, 1), ratio);
  }
  return ops::resize(x, axes, options);
}

template <ops::Coordinates kCoordinates>
Results nearest(Call& c) {
  return resize(c, {.coordinates = kCoordinates, .rounding = ops::NearestRounding::Floor});
}

template <Interpolation kInterpolation>
Results antialiased(Call& c) {
  check(!c.named("align_corners").flag(), "align_corners with antialias is not supported");
  return resize(
      c, {.interpolation = kInterpolation, .cubic_coefficient = -0.5, .antialias = true, .exclude_outside = true});
}

Results grid_sample(Call& c) {
  const std::int64_t mode = c[2].integer();
  const Interpolation interpolation = mode == 0   ? Interpolation::Linear
                                      : mode == 1 ? Interpolation::Nearest
                                                  : Interpolation::Cubic;
  return ops::grid_sample(c[0], c[1], interpolation, static_cast<ops::GridPadding>(c[3].integer()), c[4].flag());
}

template <Value (*kFunction)(Value, std::int64_t, ops::BlockOrder)>
Results shuffle(Call& c) {
  return on_images(c[0], 2, [&](Value x) { return kFunction(x, c[1].integer(), ops::BlockOrder::ChannelMajor); });
}

}  // namespace

Operators image_operators() {
  using enum Op;
  return {
      {"max_pool1d max_pool1d_with_indices", max_pool<1>},
      {"max_pool2d max_pool2d_with_indices", max_pool<2>},
      {"max_pool3d max_pool3d_with_indices", max_pool<3>},
      {"avg_pool1d", average_pool<1>},
      {"avg_pool2d", average_pool<2>},
      {"avg_pool3d", average_pool<3>},
      {"adaptive_avg_pool1d", adaptive_pool<Add, 1>},
      {"adaptive_avg_pool2d _adaptive_avg_pool2d", adaptive_pool<Add, 2>},
      {"adaptive_avg_pool3d _adaptive_avg_pool3d", adaptive_pool<Add, 3>},
      {"adaptive_max_pool1d", adaptive_pool<Max, 1>},
      {"adaptive_max_pool2d", adaptive_pool<Max, 2>},
      {"adaptive_max_pool3d", adaptive_pool<Max, 3>},
      {"upsample_nearest1d upsample_nearest2d upsample_nearest3d", nearest<ops::Coordinates::Asymmetric>},
      {"_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d",
       nearest<ops::Coordinates::TfHalfPixelForNearest>},
      {"upsample_linear1d upsample_bilinear2d upsample_trilinear3d", SNUGRT_ATEN(resize(c, {Interpolation::Linear}))},
      {"upsample_bicubic2d", SNUGRT_ATEN(resize(c, {Interpolation::Cubic}))},
      {"_upsample_bilinear2d_aa", antialiased<Interpolation::Linear>},
      {"_upsample_bicubic2d_aa", antialiased<Interpolation::Cubic>},
      {"grid_sampler grid_sampler_2d grid_sampler_3d", grid_sample},
      {"pixel_shuffle", shuffle<ops::depth_to_space>},
      {"pixel_unshuffle", shuffle<ops::space_to_depth>},
  };
}

}  // namespace snugrt::aten
