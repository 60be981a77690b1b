#include "import/onnx/operators/window.h"

#include "base/error.h"
#include "ops/rearrange.h"
#include "sym/shape.h"

namespace snugrt::onnx {
namespace {

constexpr std::int64_t kMaxWindowAttribute = std::int64_t{1} << 31;

Call::Integers bounded_list(Call& c, std::string_view name, std::size_t size, std::int64_t least) {
  Call::Integers values = c.integers(name);
  if (values.empty()) values.assign(size, least);
  check(values.size() == size, "attribute '{}' has {} values, but needs {}", name, values.size(), size);
  for (const std::int64_t value : values) {
    check(value >= least && value <= kMaxWindowAttribute, "attribute '{}' has the invalid value {}", name, value);
  }
  return values;
}

}  // namespace

AutoPad read_auto_pad(Call& c) {
  if (c.string("auto_pad", "").empty()) return AutoPad::Explicit;
  return c.choice<AutoPad>("auto_pad", {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"});
}

ops::PoolWindow read_window(Call& c, const Shape& taps) {
  const std::size_t rank = taps.size();
  const Shape pads = sym::to_shape(bounded_list(c, "pads", 2 * rank, 0));
  return {taps, bounded_list(c, "strides", rank, 1), bounded_list(c, "dilations", rank, 1), ops::part(pads, 0, rank),
          ops::part(pads, rank)};
}

void share_padding(ops::PoolWindow& window, int axis, const Expr& total, AutoPad mode) {
  window.pads_before[axis] = mode == AutoPad::SameUpper ? total / 2 : total - total / 2;
  window.pads_after[axis] = total - window.pads_before[axis];
}

ops::PoolWindow read_padded_window(Call& c, Value x, const Shape& taps) {
  ops::expect_rank(x, static_cast<int>(taps.size()) + 2, "the input");
  ops::PoolWindow window = read_window(c, taps);
  const AutoPad mode = read_auto_pad(c);
  for (int k = 0; mode != AutoPad::Explicit && k < std::ssize(taps); ++k) {
    const Expr& extent = x.dim(k + 2);
    const Expr covered = (sym::ceil_div(extent, window.strides[k]) - 1) * window.strides[k] + window.span(k);
    share_padding(window, k, mode == AutoPad::Valid ? 0 : sym::max(covered - extent, 0), mode);
  }
  return window;
}

ops::PoolWindow read_pool_window(Call& c, Value x) {
  ops::expect_min_rank(x, 3, "the input");
  check(c.has("kernel_shape"), "attribute 'kernel_shape' is required, but missing");
  ops::PoolWindow window = read_padded_window(c, x, sym::to_shape(bounded_list(c, "kernel_shape", x.rank() - 2, 1)));
  window.ceil_mode = c.flag("ceil_mode");
  return window;
}

Shape read_taps(Call& c, Value weight) {
  ops::expect_min_rank(weight, 3, "the weight");
  if (const Shape stated = sym::to_shape(c.integers("kernel_shape")); !stated.empty()) {
    ops::require_shape(weight, ops::joined({ops::part(weight.shape(), 0, 2), stated}), "the weight");
  }
  return ops::part(weight.shape(), 2);
}

ops::ConvOptions conv_options(Call& c, const ops::PoolWindow& window) {
  return {window.strides, window.dilations, window.pads_before, window.pads_after, c.positive("group", 1)};
}

ops::ConvOptions read_conv_options(Call& c, Value x, Value weight) {
  return conv_options(c, read_padded_window(c, x, read_taps(c, weight)));
}

}  // namespace snugrt::onnx
