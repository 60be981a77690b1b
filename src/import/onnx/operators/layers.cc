#include "base/error.h"
#include "import/onnx/operators.h"
#include "ops/arithmetic.h"
#include "ops/elementwise.h"
#include "ops/norms.h"
#include "ops/products.h"
#include "ops/rearrange.h"
#include "ops/reduce.h"
#include "ops/values.h"
#include "ops/views.h"

namespace snugrt::onnx {
namespace {

double epsilon(Call& c) { return c.real("epsilon", 1e-5); }

Results gemm(Call& c) {
  const auto operand = [&](int input, const char* transposed) {
    ops::expect_rank(c[input], 2, "each factor");
    return c.flag(transposed) ? ops::transpose(c[input], {1, 0}) : c[input];
  };
  const Value product = ops::scaled(ops::matmul(operand(0, "transA"), operand(1, "transB")), c.real("alpha", 1));
  const double beta = c.real("beta", 1);
  c.ignore("broadcast");
  return c.optional(2) && beta != 0 ? ops::plus_optional(product, ops::scaled(c[2], beta)) : product;
}

Results batch_normalization(Call& c) {
  const Value x = c[0];
  const double momentum = c.real("momentum", 0.9);
  c.only("spatial", 1);
  if (!c.flag("training_mode")) return ops::batch_norm(x, {c[3], c[4]}, c[1], c[2], epsilon(c));

  Axes axes = ops::axis_range(2, x.rank());
  axes.push_back(0);
  const ops::Moments batch = ops::moments(x, axes);
  const auto running = [&](Value before, Value now) {
    return ops::elementwise(before.dtype(), {before, ops::convert(ops::flatten(now), before.dtype())},
                            [&](ops::Scalars s) { return s[0] * momentum + s[1] * (1 - momentum); });
  };
  return {ops::batch_norm(x, batch, c[1], c[2], epsilon(c)), running(c[3], batch.mean), running(c[4], batch.variance)};
}

/// Statistics are always taken in float32 or better, whatever stash_type asks; it still types the extra outputs.
DType stash_type(Call& c) { return c.dtype("stash_type", DType::F32); }

Axes normalized_axes(Call& c) { return ops::axis_range(c[0].axis(c.integer("axis", -1)), c[0].rank()); }

Results layer_normalization(Call& c) {
  const ops::Normalized result = ops::layer_norm(c[0], normalized_axes(c), epsilon(c), c[1], c.optional(2));
  return {result.value, ops::convert(result.mean, stash_type(c)), ops::convert(result.inverse_std, stash_type(c))};
}

Results rms_normalization(Call& c) {
  const ops::Normalized result = ops::rms_norm(c[0], normalized_axes(c), epsilon(c), c[1]);
  return {ops::convert(result.value, c[1].dtype()), ops::convert(result.inverse_std, stash_type(c))};
}

Results group_normalization(Call& c) {
  const std::int64_t groups = c.positive("num_groups");
  c.ignore("stash_type");
  // Before opset 21 there was one scale and bias for each group.
  const auto by_channel = [&](Value vector) {
    if (c.opset() >= 21 || vector.size() == c[0].dim(1)) return vector;
    return ops::flatten(ops::broadcast_to(ops::reshape(vector, {groups, 1}), {groups, c[0].dim(1) / groups}));
  };
  return ops::group_norm(c[0], groups, by_channel(c[1]), by_channel(c[2]), epsilon(c));
}

Results mean_variance_normalization(Call& c) {
  const auto [mean, variance] = ops::moments(c[0], c.integers("axes", {0, 2, 3}));
  return ops::elementwise(c[0].dtype(), {c[0], mean, variance},
                          [](ops::Scalars s) { return (s[0] - s[1]) / (sqrt(s[2]) + 1e-9); });
}

Results lrn(Call& c) {
  return ops::local_response_norm(c[0], c.positive("size"), c.real("alpha", 1e-4), c.real("beta", 0.75),
                                  c.real("bias", 1));
}

Results lp_normalization(Call& c) {
  return ops::lp_normalize(c[0], static_cast<double>(c.positive("p", 2)), c.integer("axis", -1));
}

Results dropout(Call& c) {
  c.ignore("ratio");
  c.ignore("seed");
  if (const Value training = c.optional(2)) {
    const Value drops = c.optional(1) ? ops::apply(Op::And, training, ops::convert(c[1], DType::Bool)) : training;
    c.graph().require(1 - ops::to_expr(drops), "dropout in training mode is not supported");
  }
  return {c[0], ops::full(c.graph(), c.opset() < 10 ? c[0].dtype() : DType::Bool, c[0].shape(), 1)};
}

}  // namespace

Operators layer_operators() {
  return {
      {"BatchNormalization", batch_normalization},
      {"Dropout", dropout},
      {"Gemm", gemm},
      {"GroupNormalization", group_normalization},
      {"InstanceNormalization", SNUGRT_BUILD(ops::instance_norm(c[0], c[1], c[2], epsilon(c)))},
      {"LRN", lrn},
      {"LayerNormalization", layer_normalization},
      {"LpNormalization", lp_normalization},
      {"MatMul", SNUGRT_BUILD(ops::matmul(c[0], c[1]))},
      {"MeanVarianceNormalization", mean_variance_normalization},
      {"RMSNormalization", rms_normalization},
      // ONNX Runtime's optimiser writes this one in the standard domain.
      {"SimplifiedLayerNormalization", rms_normalization},
  };
}

}  // namespace snugrt::onnx
