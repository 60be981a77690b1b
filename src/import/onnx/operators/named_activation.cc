#include "import/onnx/operators/named_activation.h"

#include <cctype>

#include "base/error.h"
#include "ops/activations.h"

namespace snugrt::onnx {
namespace {

double take(std::span<const double>& values, double fallback) {
  if (values.empty()) return fallback;
  const double first = values.front();
  values = values.subspan(1);
  return first;
}

}  // namespace

ops::Activation named_activation(std::string name, std::span<const double>& alphas, std::span<const double>& betas) {
  using ir::Scalar;
  for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  if (name == "relu") return ops::relu;
  if (name == "tanh") return ops::tanh;
  if (name == "sigmoid") return ops::sigmoid;
  if (name == "softsign") return ops::softsign;
  if (name == "softplus") return ops::softplus;
  if (name == "leakyrelu") return [a = take(alphas, 0.01)](const Scalar& x) { return ops::leaky_relu(x, a); };
  if (name == "thresholdedrelu") return [a = take(alphas, 1)](const Scalar& x) { return ops::thresholded_relu(x, a); };
  if (name == "elu") return [a = take(alphas, 1)](const Scalar& x) { return ops::elu(x, a); };

  const bool hard = name == "hardsigmoid";
  const double a = take(alphas, hard ? 0.2 : 1);
  const double b = take(betas, hard ? 0.5 : name == "scaledtanh" ? 1 : 0);
  if (hard) return [=](const Scalar& x) { return ops::hard_sigmoid(x, a, b); };
  if (name == "affine") return [=](const Scalar& x) { return x * a + b; };
  if (name == "scaledtanh") return [=](const Scalar& x) { return ops::tanh(x * b) * a; };
  if (name == "clip") return [=](const Scalar& x) { return clamp(x, a, b); };
  fail("the activation '{}' is not supported", name);
}

}  // namespace snugrt::onnx
