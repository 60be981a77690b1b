#include "ops/transformer.h"

#include <array>

#include "ops/activations.h"
#include "ops/arithmetic.h"
#include "ops/elementwise.h"
#include "ops/norms.h"
#include "ops/products.h"
#include "ops/rearrange.h"
#include "ops/recurrent.h"
#include "ops/reduce.h"
#include "ops/values.h"
#include "ops/views.h"

namespace snugrt::ops {
namespace {

/// Such a bound goes to the kernel, which then skips the hidden keys.
bool has_fixed_last_key(const Scoring& scoring) { return scoring.window_after && !scoring.batch_offsets; }

Scalar score(Point& point, const Scalar& product, const Expr& depth, const Scoring& scoring, ScoreStage stage) {
  const auto real = [&](const Scalar& x) { return convert(x, product.type()); };
  Scalar value = product * (scoring.scale ? *scoring.scale : 1 / sqrt(real(point.index(depth))));
  if (stage == ScoreStage::Scaled) return value;
  if (scoring.softcap > 0) value = tanh(value / scoring.softcap) * scoring.softcap;
  if (stage == ScoreStage::Capped) return value;

  const auto hide_unless = [&](const Scalar& visible) { value = select(visible, value, -kInfinity); };
  for (const Value& mask : scoring.masks) {
    const Scalar entry = point.load_broadcast(mask, point.at());
    if (mask.dtype() == DType::Bool) {
      hide_unless(entry);
    } else {
      value = value + real(entry);
    }
  }
  const auto of_batch = [&](Value vector) { return convert(point.load(vector, {point.at()[0]}), DType::I64); };
  if (scoring.key_counts) hide_unless(point.index(point.at()[3]) < of_batch(scoring.key_counts));
  Scalar ahead = point.index(point.at()[3] - point.at()[2] - scoring.offset);
  if (scoring.batch_offsets) ahead = ahead - of_batch(scoring.batch_offsets);
  if (scoring.window_before) hide_unless(ahead >= -*scoring.window_before);
  if (scoring.window_after) hide_unless(ahead <= *scoring.window_after);
  return value;
}

Scoring checked(Scoring scoring, Value q, Value k) {
  expect_rank(q, 4, "the query");
  expect_rank(k, 4, "the key");
  const Shape scores = with(q.shape(), 3, k.dim(2));
  for (const Value& mask : scoring.masks) {
    const Shape common = broadcast_shapes(q.graph(), scores, mask.shape());
    require_shape(full(q.graph(), DType::Bool, common, 0), scores, "the broadcast mask");
  }
  for (Value* vector : {&scoring.key_counts, &scoring.batch_offsets}) {
    if (*vector) *vector = reshape(*vector, {q.dim(0)});
  }
  return scoring;
}

}  // namespace

Value split_heads(Value x, const Expr& heads) {
  expect_rank(x, 3, "a tensor to split into heads");
  return transpose(reshape(x, {x.dim(0), x.dim(1), heads, x.dim(2) / heads}), {0, 2, 1, 3});
}

Value merge_heads(Value x) { return reshape(transpose(x, {0, 2, 1, 3}), {x.dim(0), x.dim(2), x.dim(1) * x.dim(3)}); }

Value repeat_heads(Value x, const Expr& heads) {
  if (x.dim(1) == heads) return x;
  const Expr group = heads / x.dim(1);
  require_equal(x.graph(), group * x.dim(1), heads, "a whole multiple of the key heads and the query heads");
  return reindex(x, with(x.shape(), 1, heads), [&](const Index& at) { return with(at, 1, at[1] / group); });
}

Value scaled_dot_product_attention(Value q, Value k, Value v, const Scoring& given) {
  Scoring scoring = checked(given, q, k);
  AttentionOptions options{.zero_empty_rows = true};
  if (has_fixed_last_key(scoring)) {
    options.causal_offset = scoring.offset + *scoring.window_after;
    scoring.window_after.reset();
  }
  options.score = [&](Point& point, const Scalar& product) {
    return score(point, product, q.dim(3), scoring, ScoreStage::Masked);
  };
  return attention(q, k, v, options);
}

Value attention_scores(Value q, Value k, const Scoring& given, ScoreStage stage) {
  const Scoring scoring = checked(given, q, k);
  const DType wide = widened(q.dtype());
  const Value products = matmul(convert(q, wide), transpose(convert(repeat_heads(k, q.dim(1)), wide), {0, 1, 3, 2}));
  const Value scores = map(q.graph(), wide, products.shape(), [&](Point& point) {
    return score(point, point.load(products, point.at()), q.dim(3), scoring, stage);
  });
  return stage == ScoreStage::Probabilities ? safe_softmax(scores, -1) : scores;
}

Value rotary_embedding(Value x, Value cosines, Value sines, bool interleaved) {
  expect_rank(x, 4, "the input");
  const Expr pairs = cosines.dim(-1);
  x.graph().require(sym::less_equal(2 * pairs, x.dim(3)), "more features are rotated than a head has");
  const auto spread = [&](Value table) {
    const Shape shape{x.dim(0), x.dim(2), pairs};
    const Value all = broadcast_to(table, broadcast_shapes(x.graph(), shape, table.shape()));
    require_shape(all, shape, "the table of angles");
    return all;
  };
  cosines = spread(cosines);
  sines = spread(sines);

  const Value rotated = map(x.graph(), x.dtype(), with(x.shape(), 3, 2 * pairs), [&](Point& point) {
    const Index& at = point.at();
    const Expr pair = interleaved ? at[3] / 2 : at[3] % pairs;
    const Expr side = interleaved ? at[3] % 2 : at[3] / pairs;
    const Scalar own = point.load(x, at);
    const Scalar other = point.load(x, with(at, 3, interleaved ? 2 * pair + 1 - side : pair + (1 - side) * pairs));
    const auto angle = [&](Value table) { return convert(point.load(table, {at[0], at[2], pair}), own.type()); };
    return own * angle(cosines) + select(point.holds(Index{side - 1}), other, -other) * angle(sines);
  });
  if (rotated.dim(3) == x.dim(3)) return rotated;
  return concat(std::array{rotated, narrow(x, 3, 2 * pairs, x.dim(3) - 2 * pairs)}, 3);
}

LinearAttention linear_attention(Value q, Value k, Value v, Value state, Value decay, Value beta) {
  GraphBuilder& graph = q.graph();
  const Shape shape{k.dim(0), k.dim(1), k.dim(3), v.dim(3)};
  if (state) require_shape(state, shape, "the past state");
  for (const Value& steps : {k, v, decay, beta}) {
    if (steps) require_equal(graph, steps.dim(2), q.dim(2), "the lengths of the inputs");
  }
  const Value first = state ? convert(state, DType::F32) : full(graph, DType::F32, shape, 0);
  const Values results = repeat(graph, q.dim(2), {first}, [&](const Expr& step, const Values& carried) {
    const auto row = [&](Value x) { return convert(narrow(x, 2, step, 1), DType::F32); };
    const auto column = [&](Value x) { return transpose(row(x), {0, 1, 3, 2}); };
    const Value kept = decay ? carried[0] * apply(Op::Exp, column(decay)) : carried[0];
    const Value written = beta ? row(beta) * (row(v) - matmul(row(k), kept)) : row(v);
    const Value next = kept + column(k) * written;
    return Values{next, squeeze(matmul(row(q), repeat_heads(next, q.dim(1))), {2})};
  });
  return {move_axis(results[1], 0, 2), results[0]};
}

}  // namespace snugrt::ops
