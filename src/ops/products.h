#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "ops/map.h"

// Matrix products, convolutions and attention, for any type: those that no kernel takes become primitives.
namespace snugrt::ops {

/// NumPy's matmul.
Value matmul(Value a, Value b);

/// For each spatial axis; an empty list means ones, or no padding.
struct ConvOptions {
  std::vector<std::int64_t> strides;
  std::vector<std::int64_t> dilations;
  Shape pads_before;
  Shape pads_after;
  std::int64_t groups = 1;
};

/// x[N, C, spatial...] and weight[O, C / groups, taps...] give [N, O, spatial...]. The bias may be absent.
Value conv(Value x, Value weight, Value bias, ConvOptions options);
/// The weight is [C, O / groups, taps...]. The pads crop the full result, and may be negative to extend it.
Value conv_transpose(Value x, Value weight, Value bias, ConvOptions options);

struct AttentionOptions {
  /// Turns q . k at point.at() = (b, h, s, t) into the F32 argument of the softmax: scale, masks, biases.
  std::function<Scalar(Point& point, const Scalar& product)> score;
  /// If set, query s sees keys up to and including s + causal_offset.
  std::optional<Expr> causal_offset;
  /// See ir::Attention.
  bool zero_empty_rows = false;
};

/// q[B, H, S, D], k[B, G, T, D] and v[B, G, T, E] give [B, H, S, E].
Value attention(Value q, Value k, Value v, const AttentionOptions& options);

}  // namespace snugrt::ops
