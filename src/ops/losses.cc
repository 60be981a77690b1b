#include "ops/losses.h"

#include "ops/arithmetic.h"
#include "ops/elementwise.h"
#include "ops/indexing.h"
#include "ops/rearrange.h"
#include "ops/reduce.h"
#include "ops/values.h"
#include "ops/views.h"

namespace snugrt::ops {

Value negative_log_likelihood(Value log_probabilities, Value targets, Value class_weights,
                              std::optional<std::int64_t> ignored_target, LossReduction reduction) {
  GraphBuilder& graph = targets.graph();
  const DType wide = widened(log_probabilities.dtype());
  const Value counted = ignored_target
                            ? apply(Op::NotEqual, convert(targets, DType::I64), from_expr(graph, *ignored_target))
                            : full(graph, DType::Bool, targets.shape(), 1);
  const auto unless_ignored = [&](Value x) { return where(counted, x, scalar_like(x, 0)); };
  const Value classes = unless_ignored(targets);

  const Value picked = squeeze(gather_elements(log_probabilities, unsqueeze(classes, {1}), 1), {1});
  const Value weights = convert(class_weights ? unless_ignored(gather(class_weights, classes, 0)) : counted, wide);
  Value loss = unless_ignored(apply(Op::Neg, convert(picked, wide)) * weights);
  const Axes all = axis_range(0, loss.rank());
  if (reduction != LossReduction::None) loss = reduce(Op::Add, loss, all, false);
  if (reduction == LossReduction::Mean) loss = loss / reduce(Op::Add, weights, all, false);
  return convert(loss, log_probabilities.dtype());
}

}  // namespace snugrt::ops
