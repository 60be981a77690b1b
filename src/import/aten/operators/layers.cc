#include <cmath>
#include <limits>

#include "base/error.h"
#include "import/aten/operators.h"
#include "ops/arithmetic.h"
#include "ops/elementwise.h"
#include "ops/linear_algebra.h"
#include "ops/norms.h"
#include "ops/products.h"
#include "ops/rearrange.h"
#include "ops/reduce.h"
#include "ops/transformer.h"
#include "ops/values.h"
#include "ops/views.h"

namespace snugrt::aten {
namespace {

using ops::joined;
using ops::operator*;
using ops::operator+;
using ops::part;

Results linear(Call& c) {
  const Value weight = c[1];
  return ops::plus_optional(ops::matmul(c[0], weight.rank() == 2 ? ops::transpose(weight, {1, 0}) : weight), c[2]);
}

Results add_product(Call& c) {
  const Value addend = c[0];
  const auto factor = [&](const char* name) {
    return is_float(c.dtype()) ? c.named(name).real() : std::trunc(c.named(name).real());
  };
  const Value product = ops::scaled(ops::matmul(c[1], c[2]), factor("alpha"));
  const double beta = factor("beta");
  return beta == 0 ? product : product + ops::scaled(addend, beta);
}

Results einsum(Call& c) {
  c.named("path");  // The order of the products changes only their speed.
  return ops::einsum(c[0].text(), c[1].tensors());
}

Results convolution(Call& c, bool transposed) {
  const Value weight = c[1];
  const int axes = weight.rank() - 2;
  ops::ConvOptions options{.strides = c.named("stride").integers(axes),
                           .dilations = c.named("dilation").integers(axes),
                           .groups = c.named("groups").integer()};
  const Operand padding = c.named("padding");
  const Shape extra = c.named("output_padding").exprs(axes);
  for (int axis = 0; axis < axes; ++axis) {
    Expr total = 0;
    if (!padding.is_text()) {
      total = 2 * padding.exprs(axes).at(axis);
    } else if (padding.text() == "same") {
      total = (weight.dim(axis + 2) - 1) * options.dilations.at(axis);
    }
    options.pads_before.push_back(total / 2);
    options.pads_after.push_back(total - total / 2 - (transposed ? extra.at(axis) : 0));
  }
  const bool batched = c.self().rank() == weight.rank();
  const Value x = batched ? c.self() : ops::unsqueeze(c[0], {0});
  const Value result = (transposed ? ops::conv_transpose : ops::conv)(x, weight, c[2], options);
  return batched ? result : ops::squeeze(result, {0});
}

Axes normalized_axes(Call& c) { return ops::axis_range(c.self().rank() - std::ssize(c[1].list()), c.self().rank()); }

Results layer_norm(Call& c) {
  const auto [value, mean, inverse_std] = ops::layer_norm(c[0], normalized_axes(c), c[4].real(), c[2], c[3]);
  return std::vector{value, mean, inverse_std};
}

Results rms_norm(Call& c) {
  using std::numeric_limits;
  const double by_default =
      c.dtype() == DType::F64 ? numeric_limits<double>::epsilon() : numeric_limits<float>::epsilon();
  const Value result = ops::rms_norm(c[0], normalized_axes(c), c[3] ? c[3].real() : by_default, c[2]).value;
  return ops::convert(result, c.dtype());
}

Value group_norm(Call& c, const Expr& groups) {
  return ops::group_norm(c[0], groups, c.named("weight"), c.named("bias"), c.named("eps").real());
}

Results native_group_norm(Call& c) {
  for (const char* extent : {"N", "C", "HxW"}) c.named(extent);
  return group_norm(c, c.named("group").expr());
}

Results batch_norm(Call& c, bool own_statistics) {
  const Value x = c[0];
  ops::Moments statistics{c.named("running_mean"), c.named("running_var")};
  if (own_statistics) {
    check(!statistics.mean, "it is in training mode; call eval() on the module");
    Axes axes = ops::axis_range(1, x.rank());
    axes[0] = 0;
    const auto [mean, variance] = ops::moments(x, axes);
    statistics = {ops::flatten(mean), ops::flatten(variance)};
  }
  const auto given_or = [&](const char* name, int otherwise) {
    return c.named(name) ? c.named(name).tensor() : ops::full(c.graph(), x.dtype(), {x.dim(1)}, otherwise);
  };
  return ops::batch_norm(x, statistics, given_or("weight", 1), given_or("bias", 0), c.named("eps").real());
}

Results instance_norm(Call& c) {
  if (!c.named("use_input_stats").flag()) return batch_norm(c, false);
  return group_norm(c, c.self().dim(1));
}

Results dropout(Call& c) {
  const bool training = !c[2] || c[2].flag();
  check(c[1].real() == 0 || !training, "it is in training mode; call eval() on the module");
  return c.self();
}

/// Also PyTorch's fused kernels, which differ in what they return beside the output.
Results attention(Call& c) {
  check(c.named("dropout_p").real() == 0, "dropout is not supported; call eval() on the module");
  for (const char* no_effect : {"enable_gqa", "compute_log_sumexp", "return_debug_mask"}) c.named(no_effect);
  Shape batch;
  int rank = 0;
  for (const Value x : {c[0], c[1], c[2]}) {
    batch = ops::broadcast_shapes(c.graph(), batch, part(x.shape(), 0, std::max(x.rank() - 3, 0)));
    rank = std::max(rank, x.rank());
  }
  // With one batch axis, then heads.
  const auto regular = [&](Value x) {
    x = ops::unsqueeze(x, ops::axis_range(0, std::max(3 - x.rank(), 0)));
    const Shape last = part(x.shape(), x.rank() - 3);
    return ops::reshape(ops::broadcast_to(x, joined({batch, last})), joined({{sym::product(batch)}, last}));
  };
  const Value k = regular(c[1]);
  Value q = regular(c[0]);
  if (q.dim(1) == 1) q = ops::broadcast_to(q, ops::with(q.shape(), 1, k.dim(1)));

  ops::Scoring scoring;
  if (c.named("scale")) scoring.scale = c.named("scale").real();
  if (c.named("is_causal").flag()) scoring.window_after = 0;
  for (const char* name : {"attn_mask", "attn_bias"}) {
    if (const Value mask = c.named(name)) scoring.masks.push_back(batch.size() > 1 ? regular(mask) : mask);
  }
  const Value result = ops::scaled_dot_product_attention(q, k, regular(c[2]), scoring);
  return ops::reshape(result, joined({batch, part(result.shape(), rank > 2 ? 1 : 2)}));
}

}  // namespace

Operators layer_operators() {
  return {
      {"linear", linear},
      {"matmul mm bmm mv dot", SNUGRT_ATEN(ops::matmul(c[0], c[1]))},
      {"addmm baddbmm addmv", add_product},
      {"outer", SNUGRT_ATEN(ops::unsqueeze(c[0].as(c.dtype()), {1}) * c[1].as(c.dtype()))},
      {"einsum", einsum},
      {"conv1d conv2d conv3d", SNUGRT_ATEN(convolution(c, false))},
      {"conv_transpose1d conv_transpose2d conv_transpose3d", SNUGRT_ATEN(convolution(c, true))},
      {"convolution", SNUGRT_ATEN(convolution(c, c.named("transposed").flag()))},
      {"layer_norm native_layer_norm", layer_norm},
      {"rms_norm _fused_rms_norm", rms_norm},
      {"group_norm", SNUGRT_ATEN(group_norm(c, c[1].expr()))},
      {"native_group_norm", native_group_norm},
      {"instance_norm", instance_norm},
      {"batch_norm native_batch_norm _native_batch_norm_legit", SNUGRT_ATEN(batch_norm(c, c.named("training").flag()))},
      {"_native_batch_norm_legit_no_training _batch_norm_no_update", SNUGRT_ATEN(batch_norm(c, false))},
      {"dropout feature_dropout alpha_dropout feature_alpha_dropout native_dropout", dropout},
      {"scaled_dot_product_attention _scaled_dot_product_flash_attention _scaled_dot_product_flash_attention_for_cpu "
       "_scaled_dot_product_efficient_attention _scaled_dot_product_cudnn_attention",
       attention},
  };
}

}  // namespace snugrt::aten
