#include "ops/detection.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "ops/elementwise.h"
#include "ops/rearrange.h"
#include "ops/values.h"
#include "ops/views.h"
#include "snugrt/host_function.h"
#include "sym/shape.h"

namespace snugrt::ops {
namespace {

constexpr char kFunctionName[] = "snugrt.non_max_suppression";

struct Box {
  std::array<float, 2> low;
  std::array<float, 2> high;

  float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }
};

bool overlaps(const Box& a, const Box& b, float threshold) {
  float shared = 1;
  for (int k = 0; k < 2; ++k) shared *= std::max(std::min(a.high[k], b.high[k]) - std::max(a.low[k], b.low[k]), 0.0F);
  return shared > 0 && shared / (a.area() + b.area() - shared) > threshold;
}

/// Inputs: corners [B, N, 4], scores [B, C, N], and the overlap and score thresholds [2]. Outputs: the positions in
/// the scores of the boxes kept, with room for [B, C, limit], and their number.
void suppress(std::string_view /*attributes*/, std::span<const HostTensor> inputs,
              std::span<const HostTensor> outputs) {
  const std::vector<std::int64_t>& shape = inputs[1].shape;
  const std::int64_t boxes = shape[2];
  const std::int64_t limit = outputs[0].shape[2];
  const float overlap_threshold = inputs[2].as<float>()[0];
  const float score_threshold = inputs[2].as<float>()[1];
  check(overlap_threshold >= 0 && overlap_threshold <= 1, "the overlap threshold {} is not in [0, 1]",
        overlap_threshold);

  std::int64_t count = 0;
  std::vector<std::int64_t> candidates;
  std::vector<Box> kept;
  for (std::int64_t row = 0; row < shape[0] * shape[1]; ++row) {
    const float* scores = inputs[1].as<float>() + row * boxes;
    const Box* corners = inputs[0].as<Box>() + row / shape[1] * boxes;
    candidates.clear();
    kept.clear();
    for (std::int64_t box = 0; box < boxes; ++box) {
      if (!(scores[box] <= score_threshold) && !std::isnan(scores[box])) candidates.push_back(box);
    }
    // A heap, since the limit is usually reached long before the last candidate.
    const auto worse = [&](std::int64_t a, std::int64_t b) {
      return scores[a] != scores[b] ? scores[a] < scores[b] : a > b;
    };
    std::make_heap(candidates.begin(), candidates.end(), worse);
    for (; !candidates.empty() && std::ssize(kept) < limit; candidates.pop_back()) {
      std::pop_heap(candidates.begin(), candidates.end(), worse);
      const Box& best = corners[candidates.back()];
      if (std::any_of(kept.begin(), kept.end(), [&](const Box& b) { return overlaps(best, b, overlap_threshold); }))
        continue;
      kept.push_back(best);
      outputs[0].as<std::int64_t>()[count++] = row * boxes + candidates.back();
    }
  }
  *outputs[1].as<std::int64_t>() = count;
}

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
      graph.add(ir::HostCall{kFunctionName},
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

void register_suppression_function() { register_host_function(kFunctionName, suppress); }

}  // namespace snugrt::ops
