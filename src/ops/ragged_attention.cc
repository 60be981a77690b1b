#include "ops/ragged_attention.h"

#include <algorithm>
#include <limits>

#include "ops/views.h"

namespace snugrt::ops {
namespace {

/// [N, H, D] as [1, H, N, D].
Value by_head(Value x) { return unsqueeze(transpose(x, {1, 0, 2}), {0}); }

Value attend(const std::vector<Value>& operands, ir::KeyTable kind, const Expr& keys, const ScoreFunction& score) {
  const Value q = operands[0];
  // As in ops::attention, empty values hold the slots of q, k and v.
  Point point({q.dim(0), q.dim(1), q.dim(2), keys}, {}, {{}, {}, {}, operands[3]});
  ir::Attention node{point.finish(score(point, point.accumulator())), keys, /*zero_empty_rows=*/true, kind};
  std::vector<Value> inputs = point.inputs();
  std::copy(operands.begin(), operands.end(), inputs.begin());
  return q.graph().add(std::move(node), inputs, {q.dtype(), {q.dim(0), q.dim(1), q.dim(2), operands[2].dim(3)}});
}

}  // namespace

Value packed_attention(Value q, Value k, Value v, Value spans, const ScoreFunction& score) {
  const auto within_span = [&](Point& point, const Scalar& product) {
    const Expr& query = point.at()[2];
    const Scalar key = convert(point.index(point.at()[3]), DType::I32);
    const Scalar inside = (key >= point.load(spans, {query, 0})) & (key < point.load(spans, {query, 1}));
    return select(inside, score(point, product), -std::numeric_limits<double>::infinity());
  };
  const Value result = attend({by_head(q), by_head(k), by_head(v), spans}, ir::KeyTable::Spans, k.dim(0), within_span);
  return transpose(squeeze(result, {0}), {1, 0, 2});
}

Value paged_attention(Value q, Value k, Value v, Value rows, const ScoreFunction& score) {
  return squeeze(attend({unsqueeze(q, {2}), by_head(k), by_head(v), rows}, ir::KeyTable::Rows, rows.dim(1), score),
                 {2});
}

}  // namespace snugrt::ops
