#include "cuda/emit/product_forms.h"

#include <array>
#include <numeric>
#include <utility>

#include "cuda/emit/product_analysis.h"
#include "ops/definitions.h"
#include "ops/products.h"
#include "ops/views.h"
#include "sym/shape.h"

namespace snugrt::cuda {
namespace {

using ir::Value;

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
std::optional<Value> with_aligned_windows(ir::Conv conv, Value x, Value weight, const ir::TensorType& type,
                                          std::int64_t channels) {
  const int last = x.rank() - 2;
  const std::int64_t element = bit_width(x.dtype()) / 8;
  const std::int64_t width = 16 / element;
  const std::int64_t stride = conv.window.strides.back();
  const bool folds = channels * element <= kNarrowPixelBytes && conv.window.dilations.back() == 1;
  const std::int64_t multiple = folds ? width / std::gcd(width, stride) : width;

  Shape before(x.rank(), 0);
  Shape after(x.rank(), 0);
  after.back() = (multiple - channels % multiple) % multiple;
  if (!folds && after.back() == Expr(0)) return std::nullopt;
  // Whole rows load faster than those with an end for TMA to fill in.
  if (folds) after[last] = sym::round_up(weight.dim(last), stride) - weight.dim(last);
  weight = ops::pad(weight, before, after);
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
          return point.load_or(image, {at[0], at[1] * stride + at[3] / channels - pad, at[2], at[3] % channels}, 0);
        });
  };
  weight = stack(weight, sym::ceil_div(weight.dim(1), stride), 0);
  x = stack(x, type.shape[1] - 1 + weight.dim(1), std::exchange(conv.window.pads_before[0], 0));
  const std::optional<Value> aligned = with_aligned_windows(conv, x, weight, type, stride * channels);
  return aligned ? *aligned : x.graph().add(std::move(conv), std::array{x, weight}, type);
}

/// How many neighbouring groups to treat as one, so that each is wide enough for TMA and fills a tile's columns.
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

/// The weights of `count` groups at a time, along the diagonal of one wider group.
Value block_diagonal(Value weight, std::int64_t groups, std::int64_t count) {
  Shape shape = weight.shape();
  shape.back() *= count;
  return ops::map(weight.graph(), weight.dtype(), shape, [&](ops::Point& point) {
    ops::Index at = point.at();
    at.back() = at.back() - at.front() / (weight.dim(0) / groups) % count * weight.dim(-1);
    return point.load_or(weight, at, 0);
  });
}

}  // namespace

std::optional<Value> legalize_conv(const ir::Conv& conv, std::span<const Value> inputs, const ir::TensorType& type) {
  const Value x = inputs[0];
  const Value weight = inputs[1];
  const std::optional<std::int64_t> channels = weight.dim(-1).constant();
  if (!channels) return std::nullopt;
  if (conv.groups > 1) {
    const std::int64_t count = groups_to_join(conv.groups, *channels * bit_width(x.dtype()) / 8);
    if (count > 1) {
      return x.graph().add(ir::Conv{conv.window, conv.groups / count},
                           std::array{x, block_diagonal(weight, conv.groups, count)}, type);
    }
    // Such thin groups would leave a tensor core all but idle.
    return *channels < 4 ? std::optional(ops::definition(conv, inputs, type)) : std::nullopt;
  }
  if (sym::product(weight.shape()) == weight.dim(0) * weight.dim(-1)) return std::nullopt;
  if (*channels * bit_width(x.dtype()) % 128 != 0 && takes_patches(conv, x, weight, type.shape)) {
    return patch_product(x, weight, type.shape);
  }
  const std::int64_t stride = conv.window.strides[0];
  if (x.rank() == 4 && stride > 1 && conv.window.dilations[0] == 1 &&
      stride * *channels * bit_width(x.dtype()) / 8 <= kNarrowPixelBytes) {
    return with_stacked_rows(conv, x, weight, type, *channels);
  }
  return with_aligned_windows(conv, x, weight, type, *channels);
}

}  // namespace snugrt::cuda
