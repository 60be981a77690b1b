#include "import/onnx/operators.h"
#include "ops/dynamic_axes.h"
#include "ops/fourier.h"
#include "ops/linear_algebra.h"
#include "ops/losses.h"
#include "ops/reduce.h"
#include "ops/values.h"

namespace snugrt::onnx {
namespace {

Results dft(Call& c) {
  const Expr axis = c.opset() < 20 ? c.integer("axis", 1) : c.optional(2) ? ops::to_expr(c[2]) : -2;
  const auto length = c.optional(1) ? std::optional(ops::to_size(c[1])) : std::nullopt;
  return ops::transform_dynamic(c[0], axis, 1, [&](Value x, std::int64_t along) {
    return ops::fourier_transform(x, along, length, c.flag("inverse"), c.flag("onesided"));
  });
}

Results stft(Call& c) {
  const Expr length = c.optional(3) ? ops::to_size(c[3]) : c.optional(2) ? c[2].dim(0) : c[0].dim(1);
  return ops::short_time_fourier_transform(c[0], ops::to_size(c[1]), length, c.optional(2), c.flag("onesided", true));
}

DType output_type(Call& c) { return c.dtype("output_datatype", DType::F32); }

Value window(Call& c, const std::array<double, 3>& coefficients) {
  return ops::cosine_window(c.graph(), output_type(c), ops::to_size(c[0]), c.flag("periodic", true), coefficients);
}

Results mel_weight_matrix(Call& c) {
  return ops::mel_filters(output_type(c), ops::to_size(c[0]), ops::to_size(c[1]), c[2], c[3], c[4]);
}

Value likelihood_loss(Call& c, Value log_probabilities) {
  const auto ignored = c.has("ignore_index") ? std::optional(c.integer("ignore_index")) : std::nullopt;
  return ops::negative_log_likelihood(log_probabilities, c[1], c.optional(2), ignored,
                                      c.choice<ops::LossReduction>("reduction", {"mean", "sum", "none"}));
}

Results cross_entropy(Call& c) {
  const Value log_probabilities = ops::log_softmax(c[0], 1);
  return {likelihood_loss(c, log_probabilities), log_probabilities};
}

}  // namespace

Operators mathematics_operators() {
  return {
      {"BlackmanWindow", SNUGRT_BUILD(window(c, {0.42, 0.5, 0.08}))},
      {"DFT", dft},
      {"Det", SNUGRT_BUILD(ops::determinant(c[0]))},
      {"Einsum", SNUGRT_BUILD(ops::einsum(c.string("equation"), c.tensors()))},
      {"HammingWindow", SNUGRT_BUILD(window(c, {25.0 / 46, 21.0 / 46, 0}))},
      {"HannWindow", SNUGRT_BUILD(window(c, {0.5, 0.5, 0}))},
      {"MelWeightMatrix", mel_weight_matrix},
      {"NegativeLogLikelihoodLoss", SNUGRT_BUILD(likelihood_loss(c, c[0]))},
      {"STFT", stft},
      {"SoftmaxCrossEntropyLoss", cross_entropy},
  };
}

}  // namespace snugrt::onnx
