#include "cuda/emit/product_forms.h"

#include <array>
#include <numeric>
#include <utility>

#include "cuda/emit/body_printer.h"
#include "ops/definitions.h"
#include "ops/elementwise.h"
#include "ops/products.h"
#include "ops/views.h"
#include "sym/shape.h"

namespace snugrt::cuda {
namespace {

using ir::Value;

/// The weight of a term that the model does not have. See cuda/kernels/product_gaps.cuh.
constexpr double kGap = -0.0;

/// Makes the model's own zeros positive.
Value without_gaps(Value weight) {
  return ops::unary(weight, [](const ir::Scalar& w) { return select(equal(w, 0), 0.0, w); });
}

/// Pads each axis at its end.
Value with_gaps_after(Value weight, const Shape& after) {
  Shape shape = weight.shape();
  for (int axis = 0; axis < weight.rank(); ++axis) shape[axis] += after[axis];
  return ops::map(weight.graph(), weight.dtype(), shape,
                  [&](ops::Point& point) { return point.load_or(weight, point.at(), kGap); });
}

std::int64_t element_bytes(Value x) { return static_cast<std::int64_t>(size_of(x.dtype())); }

/// Whether the windows tile the start of the input exactly, as a vision transformer's patches do.
bool takes_patches(const ir::Conv& conv, Value x, Value weight, const Shape& output) {
  for (int i = 0; i + 2 < x.rank(); ++i) {
    const Expr& taps = weight.dim(i + 1);
    if (taps != Expr(conv.window.strides[i]) || conv.window.dilations[i] != 1 ||
        conv.window.pads_before[i] != Expr(0) || !sym::proves_less_equal(output[i + 1] * taps, x.dim(i + 1))) {
      return false;
    }
  }
  return true;
}

/// One row for each patch, times the weights. Channels go first in a row, as they do in the usual input.
Value patch_product(Value x, Value weight, const Shape& output) {
  const int rank = x.rank() - 2;
  const Value filters = ops::move_axis(weight, -1, 1);
  Shape shape(output.begin(), output.end() - 1);
  const Expr rows = sym::product(shape);
  shape.insert(shape.end(), filters.shape().begin() + 1, filters.shape().end());
  const Value patches = ops::reindex(x, shape, [&](const ops::Index& at) {
    ops::Index source{at[0]};
    for (int i = 1; i <= rank; ++i) source.push_back(at[i] * weight.dim(i) + at[rank + 1 + i]);
    source.push_back(at[rank + 1]);
    return source;
  });
  const Expr depth = sym::product(std::span(filters.shape()).subspan(1));
  const Value columns = ops::transpose(ops::reshape(filters, {output.back(), depth}), {1, 0});
  return ops::reshape(ops::matmul(ops::reshape(patches, {rows, depth}), columns), output);
}

/// The same convolution with zero channels added so that windows start at multiples of 16 bytes. Narrow pixels also
/// get their last axis padded in memory, for analyze_product to fold.
Value with_aligned_windows(ir::Conv conv, Value x, Value weight, const ir::TensorType& type, std::int64_t channels) {
  const int last = x.rank() - 2;
  const std::int64_t element = element_bytes(x);
  const std::int64_t width = kVectorBytes / element;
  const std::int64_t stride = conv.window.strides.back();
  const bool folds = channels * element <= kNarrowPixelBytes && conv.window.dilations.back() == 1;
  const std::int64_t multiple = folds ? width / std::gcd(width, stride) : width;

  Shape before(x.rank(), 0);
  Shape after(x.rank(), 0);
  after.back() = (multiple - channels % multiple) % multiple;
  // Whole rows load faster than those with an end for TMA to fill in.
  if (folds) after[last] = sym::round_up(weight.dim(last), stride) - weight.dim(last);
  weight = with_gaps_after(weight, after);
  if (folds) {
    const Expr length = (type.shape[last] - 1) * stride + weight.dim(last);
    before[last] = std::exchange(conv.window.pads_before.back(), 0);
    after[last] = length - before[last] - x.dim(last);
  }
  const std::array inputs{ops::pad(x, before, after), weight};
  return x.graph().add(std::move(conv), inputs, type);
}

/// Makes each `stride` rows of a narrow image into the channels of one, so that a window has fewer and longer rows.
Value with_stacked_rows(ir::Conv conv, Value x, Value weight, const ir::TensorType& type, std::int64_t channels) {
  const std::int64_t stride = std::exchange(conv.window.strides[0], 1);
  const auto stack = [&](Value image, const Expr& rows, const Expr& pad) {
    return ops::map(
        x.graph(), x.dtype(), {image.dim(0), rows, image.dim(2), stride * channels}, [&](ops::Point& point) {
          const ops::Index& at = point.at();
          return point.load_or(image, {at[0], at[1] * stride + at[3] / channels - pad, at[2], at[3] % channels}, kGap);
        });
  };
  weight = stack(weight, sym::ceil_div(weight.dim(1), stride), 0);
  x = stack(x, type.shape[1] - 1 + weight.dim(1), std::exchange(conv.window.pads_before[0], 0));
  return with_aligned_windows(std::move(conv), x, weight, type, stride * channels);
}

}  // namespace

std::int64_t groups_to_join(std::int64_t groups, std::int64_t group_bytes) {
  constexpr std::int64_t kNarrowestRow = 32;
  constexpr std::int64_t kEnoughBytes = 64;
  constexpr std::int64_t kMostBytes = 256;
  std::int64_t best = 1;
  for (std::int64_t count = 1; count <= groups && count * group_bytes <= kMostBytes; ++count) {
    // A lone group has zeros after it, so any width will do.
    if (groups % count != 0 || (count < groups && count * group_bytes % kNarrowestRow != 0)) continue;
    best = count;
    if (count * group_bytes >= kEnoughBytes) break;
  }
  return best;
}

Value block_diagonal(Value weight, std::int64_t groups, std::int64_t count) {
  const Value terms = without_gaps(weight);
  Shape shape = weight.shape();
  shape.back() *= count;
  return ops::map(weight.graph(), weight.dtype(), shape, [&](ops::Point& point) {
    ops::Index at = point.at();
    at.back() = at.back() - at.front() / (weight.dim(0) / groups) % count * weight.dim(-1);
    return point.load_or(terms, at, kGap);
  });
}

std::optional<Value> legalize_conv(const ir::Conv& conv, std::span<const Value> inputs, const ir::TensorType& type) {
  const Value x = inputs[0];
  const Value weight = inputs[1];
  const std::optional<std::int64_t> channels = weight.dim(-1).constant();
  if (!channels) return std::nullopt;
  const std::int64_t pixel_bytes = *channels * element_bytes(x);
  if (conv.groups > 1) {
    // Such thin groups would leave a tensor core all but idle.
    const bool thin = *channels < 4 && groups_to_join(conv.groups, pixel_bytes) == 1;
    return thin ? std::optional(ops::definition(conv, inputs, type)) : std::nullopt;
  }
  const bool narrow = pixel_bytes <= kNarrowPixelBytes;
  if (sym::product(weight.shape()) == weight.dim(0) * weight.dim(-1)) {
    return narrow ? std::optional(x.graph().add(conv, std::array{x, without_gaps(weight)}, type)) : std::nullopt;
  }
  if (pixel_bytes % kVectorBytes != 0 && takes_patches(conv, x, weight, type.shape)) {
    return patch_product(x, weight, type.shape);
  }
  if (!narrow && pixel_bytes % kVectorBytes == 0) return std::nullopt;
  const Value terms = narrow ? without_gaps(weight) : weight;
  const std::int64_t stride = conv.window.strides[0];
  if (x.rank() == 4 && stride > 1 && conv.window.dilations[0] == 1 && stride * pixel_bytes <= kNarrowPixelBytes) {
    return with_stacked_rows(conv, x, terms, type, *channels);
  }
  return with_aligned_windows(conv, x, terms, type, *channels);
}

}  // namespace snugrt::cuda
