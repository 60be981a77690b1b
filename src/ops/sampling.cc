#include "ops/sampling.h"

#include <array>

#include "base/error.h"
#include "ops/activations.h"
#include "ops/arithmetic.h"
#include "ops/elementwise.h"
#include "ops/products.h"
#include "ops/rearrange.h"
#include "ops/reduce.h"
#include "ops/values.h"
#include "ops/views.h"
#include "sym/shape.h"

namespace snugrt::ops {
namespace {

/// Each is written out for every element, so their number is bounded.
constexpr int kMaxTaps = 64;

/// A whole position along one axis, as a float, and its share of the result.
struct Tap {
  Scalar position;
  Scalar weight;
};
using Taps = std::vector<Tap>;

Taps taps_around(const Scalar& position, Interpolation interpolation) {
  if (interpolation == Interpolation::Nearest) return {{ir::apply(Op::Round, {position}), constant_like(position, 1)}};
  const Scalar below = floor(position);
  const Scalar fraction = position - below;
  if (interpolation == Interpolation::Linear) return {{below, 1 - fraction}, {below + 1, fraction}};
  Taps taps;
  for (int offset = -1; offset <= 2; ++offset)
    taps.push_back({below + offset, cubic_weight(abs(fraction - offset), -0.75)});
  return taps;
}

/// Combines the weighted elements at every choice of one tap for each further axis. Outside x they are zero.
Scalar blend(Point& point, Value x, const Index& index, std::span<const Taps> axes, Op combine = Op::Add) {
  if (axes.empty()) return point.load(x, index);
  const Expr& extent = x.dim(std::ssize(index));
  std::optional<Scalar> result;
  for (const auto& [position, weight] : axes.front()) {
    const Expr at = point.clamped_index(convert(position, DType::I64), extent);
    const Scalar rest = convert(blend(point, x, joined({index, {at}}), axes.subspan(1), combine), weight.type());
    const Scalar inside = (position >= 0) & (position < real(point, extent, position.type()));
    const Scalar term = select(inside, rest * weight, 0);
    result = result ? ir::apply(combine, {*result, term}) : term;
  }
  return *result;
}

void require_samplable(Value x) {
  expect_min_rank(x, 3, "the input");
  x.graph().require(sym::less(0, sym::product(part(x.shape(), 2))), "the image has no pixels");
}

/// Brings a position into [0, last].
Scalar padded(const Scalar& position, const Scalar& last, GridPadding padding, bool align_corners) {
  if (padding == GridPadding::Zeros) return position;
  if (padding == GridPadding::Border) return clamp(position, 0, last);
  const double margin = align_corners ? 0 : 0.5;
  const Scalar span = last + 2 * margin;
  const Scalar reflected = span - abs(abs(position + margin) % (span * 2) - span) - margin;
  return select(span > 0, clamp(reflected, 0, last), 0);
}

}  // namespace

Value grid_sample(Value x, Value grid, Interpolation interpolation, GridPadding padding, bool align_corners) {
  require_samplable(x);
  const int axes = x.rank() - 2;
  check(axes * static_cast<int>(interpolation) <= 6, "an output would blend more than {} elements", kMaxTaps);
  const Shape positions = part(grid.shape(), 1, axes + 1);
  require_shape(grid, joined({{x.dim(0)}, positions, {axes}}), "the grid");
  const DType type = x.dtype() == DType::F64 ? DType::F64 : DType::F32;

  return map(x.graph(), x.dtype(), joined({part(x.shape(), 0, 2), positions}), [&](Point& point) {
    std::vector<Taps> taps;
    for (int k = 0; k < axes; ++k) {
      const Index entry = joined({{point.at()[0]}, part(point.at(), 2), {axes - 1 - k}});
      const Scalar from_edge = convert(point.load(grid, entry), type) + 1;
      const Scalar last = real(point, x.dim(k + 2) - 1, type);
      const Scalar position = align_corners ? from_edge * 0.5 * last : (from_edge * (last + 1) - 1) * 0.5;
      const bool pads_each_tap = interpolation == Interpolation::Cubic;
      taps.push_back(
          taps_around(pads_each_tap ? position : padded(position, last, padding, align_corners), interpolation));
      for (Tap& tap : taps.back()) {
        if (pads_each_tap) tap.position = padded(tap.position, last, padding, align_corners);
      }
    }
    return blend(point, x, part(point.at(), 0, 2), taps);
  });
}

Value affine_grid(Value theta, const Shape& extents, bool align_corners) {
  const int axes = static_cast<int>(extents.size());
  require_shape(theta, {theta.dim(0), axes, axes + 1}, "theta");
  return map(theta.graph(), theta.dtype(), joined({{theta.dim(0)}, extents, {axes}}), [&](Point& point) {
    const auto entry = [&](int column) { return point.load(theta, {point.at().front(), point.at().back(), column}); };
    Scalar sum = entry(axes);
    for (int k = 0; k < axes; ++k) {
      const Scalar doubled = real(point, 2 * point.at()[k + 1] + (align_corners ? 0 : 1), sum.type());
      const Scalar span = real(point, align_corners ? sym::max(extents[k] - 1, 1) : extents[k], sum.type());
      sum = sum + entry(axes - 1 - k) * (doubled / span - 1);
    }
    return sum;
  });
}

Value roi_align(Value x, Value regions, Value images, const RoiAlignOptions& options) {
  GraphBuilder& graph = x.graph();
  expect_rank(x, 4, "the input");
  require_samplable(x);
  const Expr count = regions.dim(0);
  require_shape(regions, {count, 4}, "the regions");
  require_shape(images, {count}, "the batch indices");

  // For each region, and for y then x: where it starts, the size of a bin, and the samples across one.
  const Value corners = unary(convert(regions, DType::F32),
                              [&](const Scalar& c) { return c * options.scale - (options.half_pixel ? 0.5 : 0.0); });
  const Value starts = narrow(corners, 1, 1, 2, -1);
  Value sizes = narrow(corners, 1, 3, 2, -1) - starts;
  if (!options.half_pixel) sizes = apply(Op::Max, sizes, scalar_like(sizes, 1));
  const Value bins = sizes / convert(from_exprs(graph, {options.height, options.width}), DType::F32);
  const Value samples = options.samples > 0 ? full(graph, DType::F32, {count, 2}, options.samples)
                                            : apply(Op::Max, apply(Op::Ceil, bins), scalar_like(bins, 0));
  const Shape most =
      options.samples > 0
          ? Shape(2, options.samples)
          : to_sizes(
                convert(apply(Op::Max, reduce(Op::Max, samples, {0}, false), scalar_like(samples, 1)), DType::I64));

  const Op combine = options.take_max ? Op::Max : Op::Add;
  // Channels go last, where they share each sample's position and weights.
  const Shape shape{count, options.height, options.width, x.dim(1)};
  const Value pooled = map_reduce(graph, widened(x.dtype()), shape, combine, most, [&](Point& point) {
    const Expr& region = point.at()[0];
    std::vector<Taps> taps;
    Scalar wanted = point.holds({});
    Scalar inside = wanted;
    for (int k = 0; k < 2; ++k) {
      const Scalar sample = real(point, point.inner()[k]);
      const Scalar across = point.load(samples, {region, k});
      const Scalar bin = point.load(bins, {region, k});
      const Scalar position =
          point.load(starts, {region, k}) + real(point, point.at()[k + 1]) * bin + (sample + 0.5) * bin / across;
      const Scalar extent = real(point, x.dim(k + 2));
      wanted = wanted & (sample < across);
      inside = inside & (position >= -1) & (position <= extent);
      taps.push_back(taps_around(clamp(position, 0, extent - 1), Interpolation::Linear));
    }
    const Expr image = point.checked_index(convert(point.load(images, {region}), DType::I64), x.dim(0));
    const Scalar value = select(inside, blend(point, x, {image, point.at()[3]}, taps, combine), 0);
    return select(wanted, value, options.take_max ? -kInfinity : 0.0);
  });
  const Value totals = reshape(reduce(Op::Mul, samples, {1}, false), {count, 1, 1, 1});
  return elementwise(x.dtype(), {move_axis(pooled, 3, 1), convert(totals, pooled.dtype())},
                     [&](Scalars s) { return select(s[1] > 0, options.take_max ? s[0] : s[0] / s[1], 0); });
}

Value max_roi_pool(Value x, Value regions, std::int64_t height, std::int64_t width, double scale) {
  GraphBuilder& graph = x.graph();
  expect_rank(x, 4, "the input");
  require_samplable(x);
  const Expr count = regions.dim(0);
  require_shape(regions, {count, 5}, "the regions");

  // For y then x: the first pixel of each region's bins, and how many each has.
  const Shape bins{height, width};
  std::array<Value, 2> firsts;
  std::array<Value, 2> lengths;
  Shape longest;
  for (int k = 0; k < 2; ++k) {
    const auto edges = [&](Op rounding, int next) {
      return map(graph, DType::I64, {count, bins[k]}, [&](Point& point) {
        const auto corner = [&](int column) {
          const Scalar position = convert(point.load(regions, {point.at()[0], column}), DType::F32) * scale;
          return ir::apply(Op::Trunc, {position + sign(position) * 0.5});
        };
        const Scalar bin = max(corner(4 - k) - corner(2 - k) + 1, 1) / real(point, bins[k]);
        const Scalar edge = corner(2 - k) + ir::apply(rounding, {real(point, point.at()[1] + next) * bin});
        return clamp(edge, 0, real(point, x.dim(k + 2)));
      });
    };
    firsts[k] = edges(Op::Floor, 0);
    lengths[k] = edges(Op::Ceil, 1) - firsts[k];
    longest.push_back(to_size(apply(Op::Max, reduce(Op::Max, lengths[k], {0, 1}, false), from_expr(graph, 1))));
  }

  const Value pooled =
      map_reduce(graph, x.dtype(), {count, height, width, x.dim(1)}, Op::Max, longest, [&](Point& point) {
        const Index& at = point.at();
        Index pixel{point.checked_index(convert(point.load(regions, {at[0], 0}), DType::I64), x.dim(0)), at[3]};
        Scalar has_pixels = point.holds({});
        for (int k = 0; k < 2; ++k) {
          // A short bin repeats its last pixel.
          const Scalar last = point.load(lengths[k], {at[0], at[k + 1]}) - 1;
          const Scalar position = point.load(firsts[k], {at[0], at[k + 1]}) + min(point.index(point.inner()[k]), last);
          pixel.push_back(point.clamped_index(position, x.dim(k + 2)));
          has_pixels = has_pixels & (last >= 0);
        }
        return select(has_pixels, point.load(x, pixel), 0);
      });
  return move_axis(pooled, 3, 1);
}

Value deformable_conv(Value x, Value weight, Value offsets, Value mask, const PoolWindow& window, std::int64_t groups,
                      std::int64_t offset_groups) {
  require_samplable(x);
  const int axes = x.rank() - 2;
  check(axes <= 3, "at most three spatial axes are supported");
  const Shape positions = window.positions(x.graph(), part(x.shape(), 2));
  const Expr taps = sym::product(window.taps);
  const Expr channels_together = x.dim(1) / offset_groups;
  require_equal(x.graph(), channels_together * offset_groups, x.dim(1), "whole offset groups and the channels");
  offsets = reshape(offsets, joined({{x.dim(0), offset_groups, taps, axes}, positions}));
  if (mask) mask = reshape(mask, joined({{x.dim(0), offset_groups, taps}, positions}));

  const Value patches = map(x.graph(), x.dtype(), joined({{x.dim(0), x.dim(1), taps}, positions}), [&](Point& point) {
    const Index& at = point.at();
    const Index source{at[0], at[1] / channels_together, at[2]};
    const Index tap = sym::unflatten(at[2], window.taps);
    std::vector<Taps> around;
    for (int k = 0; k < axes; ++k) {
      const Scalar offset = point.load(offsets, joined({source, {k}, part(at, 3)}));
      const Expr regular = at[k + 3] * window.strides[k] + tap[k] * window.dilations[k] - window.pads_before[k];
      around.push_back(taps_around(real(point, regular, offset.type()) + offset, Interpolation::Linear));
    }
    const Scalar value = blend(point, x, part(at, 0, 2), around);
    return mask ? value * point.load(mask, joined({source, part(at, 3)})) : value;
  });
  const Expr depth = weight.dim(1) * taps;
  const Value product = matmul(reshape(weight, {groups, weight.dim(0) / groups, depth}),
                               reshape(patches, {x.dim(0), groups, depth, sym::product(positions)}));
  return reshape(product, joined({{x.dim(0), weight.dim(0)}, positions}));
}

}  // namespace snugrt::ops
