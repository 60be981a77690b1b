#pragma once

#include <functional>

#include "ops/map.h"

// Attention for sequences of different lengths, with no padding. See ir::KeyTable.
namespace snugrt::ops {

/// Turns q . k at point.at() = (b, h, s, t) into the argument of the softmax.
using ScoreFunction = std::function<Scalar(Point& point, const Scalar& product)>;

/// Sequences laid end to end: q, k and v are [N, H, D], and so is the result. Token i sees the tokens from
/// spans[i, 0] up to spans[i, 1], both I32.
Value packed_attention(Value q, Value k, Value v, Value spans, const ScoreFunction& score);

/// One query for each sequence: q and the result are [B, H, D]. The keys and values are the rows of k[R, H, D] and
/// v[R, H, D] that the I32 rows[B, T] lists; -1 ends a list. No other row is read.
Value paged_attention(Value q, Value k, Value v, Value rows, const ScoreFunction& score);

}  // namespace snugrt::ops
