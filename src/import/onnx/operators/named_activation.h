#pragma once

#include <span>
#include <string>

#include "ops/recurrent.h"

namespace snugrt::onnx {

/// The activation that recurrent and fused ops name in an attribute. It takes the parameters that it has from the
/// front of `alphas` and `betas`, or uses its defaults where they have run out.
ops::Activation named_activation(std::string name, std::span<const double>& alphas, std::span<const double>& betas);

}  // namespace snugrt::onnx
