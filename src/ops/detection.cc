#include "ops/detection.h"

#include <array>
#include <limits>

#include "ops/elementwise.h"
#include "ops/host_functions.h"
#include "ops/rearrange.h"
#include "ops/values.h"
#include "ops/views.h"
#include "sym/shape.h"

namespace snugrt::ops {
namespace {

/// Each box as its low corner, then its high one.
Value ordered_corners(Value boxes, bool centered) {
  return map(boxes.graph(), DType::F32, boxes.shape(), [&](Point& point) {
    const Expr axis = point.at()[2] % 2;
    const Scalar first = convert(point.load(boxes, with(point.at(), 2, axis)), DType::F32);
    const Scalar second = convert(point.load(boxes, with(point.at(), 2, axis + 2)), DType::F32);
    const Scalar high = point.holds(Index{point.at()[2] - 2});
    return centered ? first + select(high, second, -second) * 0.5
                    : select(high, max(first, second), min(first, second));
  });
}

}  // namespace

Value non_max_suppression(Value boxes, Value scores, const SuppressionOptions& options) {
  GraphBuilder& graph = boxes.graph();
  expect_rank(scores, 3, "the scores");
  require_shape(boxes, {scores.dim(0), scores.dim(2), 4}, "the boxes");
  const auto threshold = [&](Value given, double fallback) {
    return given ? convert(reshape(given, {}), DType::F32) : full(graph, DType::F32, {}, fallback);
  };
  // No score is at or below NaN.
  const Value thresholds = stack({threshold(options.overlap_threshold, 0),
                                  threshold(options.score_threshold, std::numeric_limits<double>::quiet_NaN())},
                                 0);
  const Shape room = with(scores.shape(), 2, sym::clamp(options.max_per_class, 0, scores.dim(2)));
  const std::vector<Value> results =
      graph.add(ir::HostCall{kSuppressionFunction},
                std::array{ordered_corners(boxes, options.centered), convert(scores, DType::F32), thresholds},
                {{DType::I64, room}, {DType::I64, {}}}, {});

  const Value positions = narrow(flatten(results[0]), 0, 0, to_size(results[1]));
  return map(graph, DType::I64, {positions.dim(0), 3}, [&](Point& point) {
    const Expr position = point.clamped_index(point.load(positions, {point.at()[0]}), scores.size());
    const Index index = sym::unflatten(position, scores.shape());
    const Scalar column = point.index(point.at()[1]);
    return select(column < 1, point.index(index[0]), select(column < 2, point.index(index[1]), point.index(index[2])));
  });
}

}  // namespace snugrt::ops
