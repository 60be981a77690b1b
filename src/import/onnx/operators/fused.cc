// The fused operators, other than attention, that ONNX Runtime's optimiser writes. Each is spelled out again, and the
// compiler fuses it afresh.

#include <algorithm>

#include "import/onnx/operators.h"
#include "import/onnx/operators/named_activation.h"
#include "import/onnx/operators/window.h"
#include "ops/activations.h"
#include "ops/arithmetic.h"
#include "ops/elementwise.h"
#include "ops/generators.h"
#include "ops/indexing.h"
#include "ops/norms.h"
#include "ops/quantize.h"
#include "ops/rearrange.h"
#include "ops/reduce.h"
#include "ops/values.h"
#include "ops/views.h"

namespace snugrt::onnx {
namespace {

using ops::operator+;
using ops::operator*;

Value biased(Call& c) { return ops::plus_optional(c[0], c.optional(1)); }

Results quick_gelu(Call& c) {
  return ops::unary(c[0], [alpha = c.real("alpha", 1.702)](const Scalar& x) { return ops::swish(x, alpha); });
}

Results bias_split_gelu(Call& c) {
  const Values halves = ops::split(biased(c), -1, Shape(2, c[0].dim(-1) / 2));
  return halves[0] * ops::unary(halves[1], ops::gelu);
}

double epsilon(Call& c) { return c.real("epsilon", 1e-12); }

Value skip_sum(Call& c, int bias) { return ops::plus_optional(c[0], c.optional(bias)) + c[1]; }

Results skip_layer_normalization(Call& c) {
  const ops::Normalized result = ops::layer_norm(skip_sum(c, 4), {-1}, epsilon(c), c[2], c.optional(3));
  return {result.value, result.mean, result.inverse_std, skip_sum(c, 4)};
}

Results skip_rms_normalization(Call& c) {
  const ops::Normalized result = ops::rms_norm(skip_sum(c, 3), {-1}, epsilon(c), c[2]);
  return {result.value, Value(), result.inverse_std, skip_sum(c, 3)};
}

/// The quantised form has, in place of the positions, a scale for each parameter and then a zero point for each.
Results embed_layer_normalization(Call& c, bool quantized) {
  enum Input : std::uint8_t {
    kWords,
    kSegments,
    kWordTable,
    kPositionTable,
    kSegmentTable,
    kScale,
    kBias,
    kMask,
    kPositions
  };
  GraphBuilder& graph = c.graph();
  c.ignore("mask_index_type");  // It says only whether the second output is used.
  const auto number = [&](const Expr& value) { return ops::from_expr(graph, value); };
  const auto parameter = [&](int input) {
    const int scale = kPositions + input - kWordTable;
    return quantized ? ops::dequantize(c[input], {c[scale], c[scale + kMask - kWordTable]}, DType::F32) : c[input];
  };
  const Value positions = !quantized && c.optional(kPositions)
                              ? c[kPositions]
                              : ops::arange(number(0), number(c[kWords].dim(1)), number(1));
  Value sum = ops::gather(parameter(kWordTable), c[kWords], 0) + ops::gather(parameter(kPositionTable), positions, 0);
  if (c.optional(kSegments)) sum = sum + ops::gather(parameter(kSegmentTable), c[kSegments], 0);
  const Value lengths = c.optional(kMask) ? ops::reduce(Op::Add, c[kMask], {1}, false)
                                          : ops::full(graph, DType::I32, {c[kWords].dim(0)}, 0);
  return {ops::layer_norm(sum, {-1}, epsilon(c), parameter(kScale), parameter(kBias)).value, lengths, sum};
}

Results group_norm(Call& c) {
  const int channels = c.flag("channels_last", true) ? -1 : 1;
  const Value x = ops::move_axis(c[0], channels, 1);
  Value y = ops::group_norm(x, c.positive("groups"), c[1], c[2], c.real("epsilon", 1e-5));
  if (c.flag("activation")) y = ops::unary(y, [](const Scalar& element) { return ops::swish(element); });
  return ops::move_axis(y, 1, channels);
}

Value activated(Call& c, Value x, std::span<const double> alphas, std::span<const double> betas) {
  return c.has("activation") ? ops::unary(x, named_activation(c.string("activation"), alphas, betas)) : x;
}

Results fused_conv(Call& c) {
  const Value y = ops::conv(c[0], c[1], c.optional(2), read_conv_options(c, c[0], c[1]));
  const std::vector<double> parameters = c.reals("activation_params");
  const std::span<const double> all = parameters;
  return activated(c, ops::plus_optional(y, c.optional(3)), all, all.subspan(std::min<std::size_t>(1, all.size())));
}

Results fused_gemm(Call& c) {
  const Value y = as_tensor(find_operator("", "Gemm")(c).items.front());
  return activated(c, y, c.reals("activation_alpha"), c.reals("activation_beta"));
}

Results fused_matmul(Call& c) {
  const auto factor = [&](Value x, const char* moves_batch, const char* transposed) {
    if (c.flag(moves_batch)) x = ops::move_axis(x, 0, -2);
    return c.flag(transposed) && x.rank() > 1 ? ops::move_axis(x, -1, -2) : x;
  };
  return ops::scaled(ops::matmul(factor(c[0], "transBatchA", "transA"), factor(c[1], "transBatchB", "transB")),
                     c.real("alpha", 1));
}

Results nhwc_conv(Call& c) {
  const Value x = ops::move_axis(c[0], -1, 1);
  const Value weight = ops::move_axis(c[1], -1, 1);
  return ops::move_axis(ops::conv(x, weight, c.optional(2), read_conv_options(c, x, weight)), 1, -1);
}

}  // namespace

Operators fused_operators() {
  return {
      {"BiasAdd", SNUGRT_BUILD(biased(c) + c[2]), kMicrosoft},
      {"BiasGelu", SNUGRT_BUILD(ops::unary(biased(c), ops::gelu)), kMicrosoft},
      {"BiasSplitGelu", bias_split_gelu, kMicrosoft},
      {"EmbedLayerNormalization", SNUGRT_BUILD(embed_layer_normalization(c, false)), kMicrosoft},
      {"FastGelu", SNUGRT_BUILD(ops::unary(biased(c), ops::gelu_tanh)), kMicrosoft},
      {"FusedConv", fused_conv, kMicrosoft},
      {"FusedGemm", fused_gemm, kMicrosoft},
      {"FusedMatMul", fused_matmul, kMicrosoft},
      {"Gelu", SNUGRT_BUILD(ops::unary(c[0], ops::gelu)), kMicrosoft},
      {"GroupNorm", group_norm, kMicrosoft},
      {"NhwcConv", nhwc_conv, kMicrosoft},
      {"QEmbedLayerNormalization", SNUGRT_BUILD(embed_layer_normalization(c, true)), kMicrosoft},
      {"QuickGelu", quick_gelu, kMicrosoft},
      {"SkipLayerNormalization", skip_layer_normalization, kMicrosoft},
      {"SkipSimplifiedLayerNormalization", skip_rms_normalization, kMicrosoft},
  };
}

}  // namespace snugrt::onnx
