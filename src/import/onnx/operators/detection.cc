#include "ops/detection.h"

#include <cmath>
#include <limits>

#include "import/onnx/operators.h"
#include "ops/activations.h"
#include "ops/elementwise.h"
#include "ops/values.h"
#include "ops/views.h"

namespace snugrt::onnx {
namespace {

Results non_max_suppression(Call& c) {
  const Expr limit = c.optional(2) ? ops::to_expr(c[2]) : 0;
  return ops::non_max_suppression(c[0], c[1], {limit, c.optional(3), c.optional(4), c.flag("center_point_box")});
}

/// The TensorRT plugin that detectors exported for TensorRT end in.
Results efficient_nms(Call& c) {
  c.refuse_input(2, "anchors");
  c.ignore("plugin_version");
  c.ignore("plugin_namespace");
  const bool takes_logits = c.flag("score_activation");
  const std::int64_t background = c.integer("background_class", -1);
  const Value by_class = ops::transpose(c[1], {0, 2, 1});
  const Value scores = ops::map(c.graph(), DType::F32, by_class.shape(), [&](ops::Point& point) {
    const Scalar given = convert(point.load(by_class, point.at()), DType::F32);
    return select(equal(point.index(point.at()[1]), background), std::numeric_limits<double>::quiet_NaN(),
                  takes_logits ? ops::sigmoid(given) : given);
  });

  // Here a score that equals the threshold takes part.
  const float just_below = std::nextafter(static_cast<float>(c.real("score_threshold")), -HUGE_VALF);
  const auto number = [&](double value) { return ops::full(c.graph(), DType::F32, {}, value); };
  const ops::SuppressionOptions options{c.positive("max_output_boxes"), number(c.real("iou_threshold")),
                                        number(just_below), c.flag("box_coding")};
  const Value boxes = c[0].rank() == 4 ? ops::move_axis(c[0], 2, 1) : c[0];
  const ops::Detections found = ops::best_detections(boxes, scores, options, c.flag("class_agnostic"));
  return {ops::unsqueeze(found.counts, {1}), found.boxes, ops::convert(found.scores, c[1].dtype()), found.classes};
}

}  // namespace

Operators detection_operators() {
  return {
      {"NonMaxSuppression", non_max_suppression},
      // TensorRT ignores a plugin's domain, and exporters write both of these.
      {"EfficientNMS_TRT", efficient_nms},
      {"EfficientNMS_TRT", efficient_nms, "TRT"},
  };
}

}  // namespace snugrt::onnx
