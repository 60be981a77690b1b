#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>

#include "cuda/emit/context.h"
#include "cuda/emit/product_tactic.h"

// MatMul and Conv on tensor cores.
namespace snugrt::cuda {

/// Target::legalize for a Conv that is not depthwise.
std::optional<ir::Value> legalize_conv(const ir::Conv& conv, std::span<const ir::Value> inputs,
                                       const ir::TensorType& type);

/// By to_string(ProductProblem).
using TunedTactics = std::map<std::string, Tactic>;

/// Whether it is a MatMulKernel, or a ConvKernel that is not depthwise.
bool is_product(const Kernel& kernel);

/// Going `backwards` after a kernel that went forwards, or the reverse, starts on rows that are still in L2.
Steps emit_product(Context& context, const Kernel& kernel, const TunedTactics& tuned, bool backwards);

}  // namespace snugrt::cuda
