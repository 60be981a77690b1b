#pragma once

#include "ops/map.h"

namespace snugrt::ops {

struct SuppressionOptions {
  Expr max_per_class;
  /// Single elements. Without a score threshold, every box takes part.
  Value overlap_threshold;
  Value score_threshold;
  bool centered = false;  ///< Boxes are a centre and a size, rather than two opposite corners.
};

/// Greedy non-maximum suppression of boxes[B, N, 4] for each class of scores[B, C, N]. It runs on the host, and gives
/// I64 rows of (batch entry, class, box), the best of each class first.
Value non_max_suppression(Value boxes, Value scores, const SuppressionOptions& options);

}  // namespace snugrt::ops
