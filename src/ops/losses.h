#pragma once

#include <cstdint>
#include <optional>

#include "ops/map.h"

namespace snugrt::ops {

enum class LossReduction : std::uint8_t { Mean, Sum, None };

/// -log_probabilities[n, target, ...] times the target's weight, which may be absent. The mean divides by the weights.
Value negative_log_likelihood(Value log_probabilities, Value targets, Value class_weights,
                              std::optional<std::int64_t> ignored_target, LossReduction reduction);

}  // namespace snugrt::ops
