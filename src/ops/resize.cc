#include "ops/resize.h"

#include <algorithm>

#include "ops/activations.h"
#include "ops/arithmetic.h"
#include "ops/elementwise.h"
#include "ops/rearrange.h"
#include "ops/reduce.h"
#include "ops/values.h"

namespace snugrt::ops {
namespace {

/// Resizes one axis. Filters are separable, so a resize is one of these for each axis.
class AxisResizer {
 public:
  AxisResizer(Value x, const ResizedAxis& target, const ResizeOptions& options)
      : x_(x), target_(target), options_(options), extent_(x.dim(target.axis)) {}

  /// Null unless the axis is known to grow by a whole factor, which may be 1.
  std::optional<std::int64_t> whole_factor() const {
    const std::optional<Expr> ratio = target_.size == extent_ ? Expr(1) : sym::exact_quotient(target_.size, extent_);
    if (crops() || !ratio || ratio->constant().value_or(0) < 1) return std::nullopt;
    if (!target_.scale) return ratio->constant();
    const auto scale = constant_reals(target_.scale);
    return scale && scale->front() == static_cast<double>(ratio->offset()) ? ratio->constant() : std::nullopt;
  }

  Value nearest() const {
    if (const auto factor = whole_factor(); factor && options_.coordinates != Coordinates::AlignCorners) {
      return reindex(x_, shape(), [&](const Index& at) { return along(at, repeated(at[target_.axis], *factor)); });
    }
    return map(x_.graph(), x_.dtype(), shape(),
               [&](Point& point) { return load(point, rounded(point, source(point, point.at()[target_.axis]))); });
  }

  /// Two or four taps, written out.
  Value interpolated(DType dtype) const {
    return map(x_.graph(), dtype, shape(), [&](Point& point) {
      const Scalar position = source(point, point.at()[target_.axis]);
      const Scalar below = floor(position);
      const auto tap = [&](int offset) { return convert(load(point, below + offset), dtype); };
      const Scalar fraction = convert(position - below, dtype);
      if (options_.interpolation == Interpolation::Linear) return tap(0) * (1 - fraction) + tap(1) * fraction;
      const auto term = [&](int offset) { return tap(offset) * weight(abs(fraction - offset)); };
      return term(-1) + term(0) + term(1) + term(2);
    });
  }

  /// Any number of taps, with weights that are made to sum to 1.
  Value filtered(DType dtype) const {
    GraphBuilder& graph = x_.graph();
    const int radius = options_.interpolation == Interpolation::Linear ? 1 : 2;
    // The size is extent * scale, rounded either way.
    const Expr stretched = sym::ceil_div(radius * extent_, sym::max(target_.size - (target_.scale ? 1 : 0), 1));
    const Expr reach = options_.antialias ? sym::max(stretched, radius) : radius;
    const auto position_of = [&](Point& point, const Expr& output, const Expr& tap) {
      return floor(source(point, output)) + real(point, tap - reach + 1);
    };

    const Value weights = map(graph, DType::F32, {target_.size, 2 * reach}, [&](Point& point) {
      const Scalar position = position_of(point, point.at()[0], point.at()[1]);
      const Scalar distance = abs(position - source(point, point.at()[0]));
      const Scalar value = weight(options_.antialias ? distance * min(scale(point), 1) : distance);
      return options_.exclude_outside ? select(is_inside(point, position), value, 0) : value;
    });
    const Value normalized = convert(weights / reduce(Op::Add, weights, {1}, true), dtype);
    return map_reduce(graph, dtype, shape(), Op::Add, {2 * reach}, [&](Point& point) {
      const Expr& output = point.at()[target_.axis];
      const Expr& tap = point.inner()[0];
      return convert(load(point, position_of(point, output, tap)), dtype) * point.load(normalized, {output, tap});
    });
  }

  /// Replaces what was sampled from outside the input.
  Value extrapolated(Value resized) const {
    if (!crops()) return resized;
    return map(x_.graph(), resized.dtype(), resized.shape(), [&](Point& point) {
      const Scalar element = point.load(resized, point.at());
      const Scalar inside = is_inside(point, source(point, point.at()[target_.axis]));
      return select(inside, element, constant_like(element, options_.extrapolation_value));
    });
  }

 private:
  bool crops() const { return options_.coordinates == Coordinates::TfCropAndResize; }
  Shape shape() const { return along(x_.shape(), target_.size); }
  Index along(const Index& index, const Expr& value) const { return with(index, target_.axis, value); }

  Scalar load(Point& point, const Scalar& position) const {
    return point.load(x_, along(point.at(), point.clamped_index(convert(position, DType::I64), extent_)));
  }

  Scalar is_inside(Point& point, const Scalar& position) const {
    return (position >= 0) & (position <= real(point, extent_ - 1));
  }

  Scalar scale(Point& point) const {
    return target_.scale ? point.load(target_.scale, {}) : real(point, target_.size) / real(point, extent_);
  }

  /// A position halfway between two elements must come out exactly so, which a rounded scale would spoil.
  Scalar unscaled(Point& point, const Scalar& position) const {
    if (target_.step) return position * point.load(target_.step, {});
    const bool has_ties =
        options_.rounding == NearestRounding::HalfDown || options_.rounding == NearestRounding::HalfUp;
    if (target_.scale || options_.interpolation != Interpolation::Nearest || !has_ties) return position / scale(point);
    return position * real(point, extent_) / real(point, target_.size);
  }

  Scalar weight(const Scalar& distance) const {
    if (options_.interpolation == Interpolation::Linear) return max(1 - distance, 0);
    return cubic_weight(distance, options_.cubic_coefficient);
  }

  Scalar source(Point& point, const Expr& output) const {
    const Scalar at = real(point, output);
    const Scalar size = real(point, target_.size);
    const Scalar extent = real(point, extent_);
    const Scalar centred = unscaled(point, at + 0.5) - 0.5;
    switch (options_.coordinates) {
      case Coordinates::HalfPixel: return centred;
      case Coordinates::HalfPixelSymmetric: return centred + (extent - size / scale(point)) * 0.5;
      case Coordinates::PytorchHalfPixel: return select(size > 1, centred, 0);
      case Coordinates::Asymmetric: return unscaled(point, at);
      case Coordinates::TfHalfPixelForNearest: return unscaled(point, at + 0.5);
      case Coordinates::AlignCorners: {
        const Scalar length = options_.fractional_corners && target_.scale ? extent * scale(point) : size;
        return select(length > 1, at * (extent - 1) / (length - 1), 0);
      }
      case Coordinates::TfCropAndResize: break;
    }
    const Scalar start = point.load(target_.crop_start, {});
    const Scalar span = (point.load(target_.crop_end, {}) - start) * (extent - 1);
    return start * (extent - 1) + select(size > 1, at * span / (size - 1), span * 0.5);
  }

  Scalar rounded(Point& point, const Scalar& position) const {
    switch (options_.rounding) {
      case NearestRounding::HalfDown: return ir::apply(Op::Ceil, {position - 0.5});
      case NearestRounding::HalfUp: return floor(position + 0.5);
      case NearestRounding::Floor: return floor(position);
      case NearestRounding::CeilIfShrinking:
        return select(scale(point) < 1, ir::apply(Op::Ceil, {position}), floor(position));
      case NearestRounding::Ceil: break;
    }
    return ir::apply(Op::Ceil, {position});
  }

  /// rounded(source(output)) in exact integers, counting in steps of 1 / (2 * factor).
  Expr repeated(const Expr& output, std::int64_t factor) const {
    const std::int64_t origin = options_.coordinates == Coordinates::Asymmetric              ? 0
                                : options_.coordinates == Coordinates::TfHalfPixelForNearest ? 1
                                                                                             : 1 - factor;
    const std::int64_t bias[] = {factor - 1, factor, 0, 2 * factor - 1, 0};  // By NearestRounding.
    const Expr shift = Expr(origin + bias[static_cast<int>(options_.rounding)]) / 2;
    return shift == 0 ? output / factor : sym::clamp((output + shift) / factor, 0, extent_ - 1);
  }

  Value x_;
  const ResizedAxis& target_;
  const ResizeOptions& options_;
  Expr extent_;
};

}  // namespace

Scalar cubic_weight(const Scalar& distance, double coefficient) {
  const Scalar near = (distance * (coefficient + 2) - (coefficient + 3)) * distance * distance + 1;
  const Scalar far = (((distance - 5) * distance + 8) * distance - 4) * coefficient;
  return select(distance <= 1, near, select(distance < 2, far, 0));
}

Value resize(Value x, std::vector<ResizedAxis> axes, const ResizeOptions& options) {
  std::erase_if(axes, [&](const ResizedAxis& axis) {
    return AxisResizer(x, axis, options).whole_factor() == 1 &&
           options.coordinates != Coordinates::TfHalfPixelForNearest;
  });
  if (axes.empty()) return x;
  // The last axis goes first: it is the one that gathers, and when enlarging the tensor is still small.
  std::sort(axes.begin(), axes.end(), [](const ResizedAxis& a, const ResizedAxis& b) { return a.axis > b.axis; });

  const DType dtype = x.dtype() == DType::F64 ? DType::F64 : DType::F32;
  Value result = x;
  for (const ResizedAxis& axis : axes) {
    x.graph().require(sym::less_equal(sym::min(axis.size, 1), x.dim(axis.axis)), "an empty axis cannot be enlarged");
    const AxisResizer resizer(result, axis, options);
    if (x.dim(axis.axis) == 1) {
      Shape shape = result.shape();
      shape[axis.axis] = axis.size;
      result = reindex(result, shape, [](const Index& at) { return at; });
    } else if (options.interpolation == Interpolation::Nearest) {
      result = resizer.nearest();
    } else {
      result = options.antialias || options.exclude_outside ? resizer.filtered(dtype) : resizer.interpolated(dtype);
    }
    result = resizer.extrapolated(result);
  }
  if (result.dtype() == x.dtype() || is_float(x.dtype())) return convert(result, x.dtype());
  return saturate_to(apply(Op::Round, result), x.dtype());
}

}  // namespace snugrt::ops
