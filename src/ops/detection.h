#pragma once

#include "ops/map.h"

namespace snugrt::ops {

struct SuppressionOptions {
  Expr limit;
  /// Single elements. Without a score threshold, every box takes part.
  Value overlap_threshold;
  Value score_threshold;
  bool centered = false;  ///< Boxes are a centre and a size, rather than two opposite corners.
};

/// Greedy non-maximum suppression of boxes[B, N, 4] for each class of scores[B, C, N]. It runs on the host, and gives
/// I64 rows of (batch entry, class, box), the `limit` best of each class in turn.
Value non_max_suppression(Value boxes, Value scores, const SuppressionOptions& options);

/// Slots past an image's count hold zeros.
struct Detections {
  Value counts;  ///< I32 [B]
  Value boxes;   ///< [B, limit, 4], as corners
  Value scores;
  Value classes;  ///< I32
};
/// The same, but the `limit` best of each image, so that no size depends on data. The boxes may also be [B, C, N, 4].
/// With `any_class`, a box suppresses those of other classes too.
Detections best_detections(Value boxes, Value scores, const SuppressionOptions& options, bool any_class);

}  // namespace snugrt::ops
