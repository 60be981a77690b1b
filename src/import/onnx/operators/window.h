#pragma once

#include "import/onnx/call.h"
#include "ops/pooling.h"
#include "ops/products.h"

// The attributes that convolutions and pools share.
namespace snugrt::onnx {

enum class AutoPad : std::uint8_t { Explicit, SameUpper, SameLower, Valid };
AutoPad read_auto_pad(Call& c);

/// Strides, dilations and explicit pads.
ops::PoolWindow read_window(Call& c, const Shape& taps);
/// Shares `total` between the two ends of an axis. The odd one goes after for SameUpper, and otherwise before.
void share_padding(ops::PoolWindow& window, int axis, const Expr& total, AutoPad mode);
/// The window over x, with auto_pad applied.
ops::PoolWindow read_padded_window(Call& c, Value x, const Shape& taps);
/// The window that kernel_shape gives.
ops::PoolWindow read_pool_window(Call& c, Value x);

/// The spatial extents of a convolution's weight, checked against kernel_shape.
Shape read_taps(Call& c, Value weight);
ops::ConvOptions conv_options(Call& c, const ops::PoolWindow& window);
ops::ConvOptions read_conv_options(Call& c, Value x, Value weight);

}  // namespace snugrt::onnx
