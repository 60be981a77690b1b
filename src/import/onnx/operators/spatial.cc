#include "base/error.h"
#include "import/onnx/operators.h"
#include "import/onnx/operators/window.h"
#include "ops/rearrange.h"
#include "ops/values.h"
#include "ops/views.h"
#include "sym/shape.h"

namespace snugrt::onnx {
namespace {

Results conv_transpose(Call& c) {
  const Value x = c[0];
  ops::PoolWindow window = read_window(c, read_taps(c, c[1]));
  const int rank = static_cast<int>(window.taps.size());
  ops::expect_rank(x, rank + 2, "the input");
  const AutoPad mode = read_auto_pad(c);
  const Call::Integers extra = c.integers("output_padding", Call::Integers(rank, 0));
  const Call::Integers sizes = c.integers("output_shape");
  check(extra.size() == rank, "attribute 'output_padding' has {} values, but needs {}", extra.size(), rank);
  check(sizes.empty() || sizes.size() >= rank, "attribute 'output_shape' has too few values");

  for (int k = 0; k < rank; ++k) {
    const Expr full = (x.dim(k + 2) - 1) * window.strides[k] + window.span(k) + extra[k];
    if (!sizes.empty() || mode == AutoPad::SameUpper || mode == AutoPad::SameLower) {
      const Expr size = sizes.empty() ? x.dim(k + 2) * window.strides[k] : sizes[sizes.size() - rank + k];
      share_padding(window, k, sym::max(full - size, 0), mode);
      if (!sizes.empty()) window.pads_after[k] += sym::min(full - size, 0);
    }
    window.pads_after[k] += -Expr(extra[k]);
  }
  return ops::conv_transpose(x, c[1], c.optional(2), conv_options(c, window));
}

Results max_pool(Call& c) {
  const ops::PoolWindow window = read_pool_window(c, c[0]);
  const bool column_major = c.flag("storage_order");
  return {ops::max_pool(c[0], window), c.wants(1) ? ops::max_pool_indices(c[0], window, column_major) : Value()};
}

Results max_unpool(Call& c) {
  const ops::PoolWindow window = read_pool_window(c, c[0]);
  Shape shape = c[0].shape();
  for (int k = 0; k < std::ssize(window.taps); ++k) {
    shape[k + 2] =
        (shape[k + 2] - 1) * window.strides[k] + window.span(k) - window.pads_before[k] - window.pads_after[k];
  }
  if (!c.optional(2)) return ops::max_unpool(c[0], c[1], shape);

  Shape growth = ops::to_sizes(c[2]);
  check(growth.size() == shape.size(), "output_shape has {} values for {} axes", growth.size(), shape.size());
  // Indices that the model computes come from a MaxPool, and count in its input: the stated shape.
  if (c.graph().producer(c[1]) != nullptr && !ops::constant_integers(c[1])) return ops::max_unpool(c[0], c[1], growth);

  // In ONNX's reference, given indices count in the inferred shape, and a stated one only pads it.
  for (std::size_t axis = 0; axis < shape.size(); ++axis) growth[axis] += -shape[axis];
  return ops::pad(ops::max_unpool(c[0], c[1], shape), Shape(shape.size(), 0), growth);
}

Results col2im(Call& c) {
  const Shape image = ops::to_sizes(c[1]);
  const Shape taps = ops::to_sizes(c[2]);
  check(image.size() == taps.size(), "the image has {} axes, but the block has {}", image.size(), taps.size());
  return ops::fold_patches(c[0], image, read_window(c, taps));
}

}  // namespace

Operators spatial_operators() {
  return {
      {"AveragePool", SNUGRT_BUILD(ops::average_pool(c[0], read_pool_window(c, c[0]), c.flag("count_include_pad")))},
      {"Col2Im", col2im},
      {"Conv", SNUGRT_BUILD(ops::conv(c[0], c[1], c.optional(2), read_conv_options(c, c[0], c[1])))},
      {"ConvTranspose", conv_transpose},
      {"LpPool", SNUGRT_BUILD(ops::lp_pool(c[0], read_pool_window(c, c[0]), static_cast<double>(c.positive("p", 2))))},
      {"MaxPool", max_pool},
      {"MaxUnpool", max_unpool},
  };
}

}  // namespace snugrt::onnx
