#pragma once

#include <optional>

#include "ops/map.h"

// Random float32 tensors, not fit for cryptography. Each element is a hash of a key and its position, so devices agree.
// With a seed every run draws the same values; without one, the host draws a new key each time.
namespace snugrt::ops {

using Seed = std::optional<Expr>;

/// The number in [0, 1) that two integers stand for.
Scalar uniform_at(const Scalar& key, const Scalar& position);

/// In [0, 1).
Value random_uniform(GraphBuilder& graph, const Shape& shape, Seed seed);
/// With mean 0 and variance 1.
Value random_normal(GraphBuilder& graph, const Shape& shape, Seed seed);
/// I64 [B, samples]: classes drawn by the softmax of logits[B, classes].
Value random_classes(Value logits, const Expr& samples, Seed seed);

}  // namespace snugrt::ops
