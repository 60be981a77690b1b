#include "ops/detection.h"

#include <array>
#include <limits>

#include "ops/elementwise.h"
#include "ops/host_functions.h"
#include "ops/rearrange.h"
#include "ops/reduce.h"
#include "ops/values.h"
#include "ops/views.h"
#include "sym/shape.h"

namespace snugrt::ops {
namespace {

/// Each box of [B, 1 or C, N, 4] as its low corner, then its high one.
Value ordered_corners(Value boxes, bool centered) {
  return map(boxes.graph(), DType::F32, boxes.shape(), [&](Point& point) {
    const Expr axis = point.at()[3] % 2;
    const Scalar first = convert(point.load(boxes, with(point.at(), 3, axis)), DType::F32);
    const Scalar second = convert(point.load(boxes, with(point.at(), 3, axis + 2)), DType::F32);
    const Scalar high = point.holds(Index{point.at()[3] - 2});
    return centered ? first + select(high, second, -second) * 0.5
                    : select(high, max(first, second), min(first, second));
  });
}

Value boxes_by_class(Value boxes, Value scores) {
  expect_rank(scores, 3, "the scores");
  if (boxes.rank() == 3) boxes = unsqueeze(boxes, {1});
  require_shape(boxes, {scores.dim(0), boxes.dim(1) == 1 ? 1 : scores.dim(1), scores.dim(2), 4}, "the boxes");
  return boxes;
}

/// The outputs of the host function.
std::vector<Value> suppress(Value corners, Value scores, const SuppressionOptions& options, const Shape& room,
                            const std::string& mode) {
  GraphBuilder& graph = scores.graph();
  const auto threshold = [&](Value given, double fallback) {
    return given ? convert(reshape(given, {}), DType::F32) : full(graph, DType::F32, {}, fallback);
  };
  // No score is at or below NaN.
  const Value thresholds = stack({threshold(options.overlap_threshold, 0),
                                  threshold(options.score_threshold, std::numeric_limits<double>::quiet_NaN())},
                                 0);
  return graph.add(ir::HostCall{kSuppressionFunction, mode},
                   std::array{corners, convert(scores, DType::F32), thresholds}, {{DType::I64, room}, {DType::I64, {}}},
                   {});
}

}  // namespace

Detections best_detections(Value boxes, Value scores, const SuppressionOptions& options, bool any_class) {
  GraphBuilder& graph = scores.graph();
  const Value corners = ordered_corners(boxes_by_class(boxes, scores), options.centered);
  const Shape slots{scores.dim(0), options.limit};
  const Shape room{scores.dim(0), 1, options.limit};
  const Value positions =
      reshape(suppress(corners, scores, options, room, any_class ? kBestOfAnyClass : kBestOfImage)[0], slots);

  // `field` gets the (batch entry, class, box) of a slot that is in use.
  const auto gathered = [&](DType dtype, const Shape& shape, const std::function<Scalar(Point&, Index)>& field) {
    return map(graph, dtype, shape, [&](Point& point) {
      const Scalar position = point.load(positions, part(point.at(), 0, 2));
      return select(position < 0, 0,
                    field(point, sym::unflatten(point.clamped_index(position, scores.size()), scores.shape())));
    });
  };
  const Value used = gathered(DType::I32, slots, [](Point& point, const Index&) { return point.index(1); });
  return {reduce(Op::Add, used, {1}, false),
          gathered(boxes.dtype(), joined({slots, {4}}),
                   [&](Point& point, const Index& at) {
                     return point.load(corners, {at[0], at[1] % corners.dim(1), at[2], point.at()[2]});
                   }),
          gathered(scores.dtype(), slots, [&](Point& point, const Index& at) { return point.load(scores, at); }),
          gathered(DType::I32, slots, [](Point& point, const Index& at) { return point.index(at[1]); })};
}

Value non_max_suppression(Value boxes, Value scores, const SuppressionOptions& options) {
  GraphBuilder& graph = boxes.graph();
  const Value corners = ordered_corners(boxes_by_class(boxes, scores), options.centered);
  const Shape room = with(scores.shape(), 2, sym::clamp(options.limit, 0, scores.dim(2)));
  const std::vector<Value> results = suppress(corners, scores, options, room, "");
  const Value positions = narrow(flatten(results[0]), 0, 0, to_size(results[1]));
  return map(graph, DType::I64, {positions.dim(0), 3}, [&](Point& point) {
    const Expr position = point.clamped_index(point.load(positions, {point.at()[0]}), scores.size());
    const Index index = sym::unflatten(position, scores.shape());
    const Scalar column = point.index(point.at()[1]);
    return select(column < 1, point.index(index[0]), select(column < 2, point.index(index[1]), point.index(index[2])));
  });
}

}  // namespace snugrt::ops
