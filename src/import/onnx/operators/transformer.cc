#include "ops/transformer.h"

#include <array>
#include <cmath>

#include "base/error.h"
#include "import/onnx/operators.h"
#include "ops/activations.h"
#include "ops/arithmetic.h"
#include "ops/elementwise.h"
#include "ops/indexing.h"
#include "ops/products.h"
#include "ops/rearrange.h"
#include "ops/reduce.h"
#include "ops/values.h"
#include "ops/views.h"

namespace snugrt::onnx {
namespace {

/// x as [B, heads, S, D]. A 3-D one has as many heads as the attribute says.
Value by_head(Call& c, Value x, std::string_view attribute) {
  if (x.rank() != 4) return ops::split_heads(x, c.positive(attribute));
  if (c.integer(attribute, 0) != 0) ops::require_equal(c.graph(), c.integer(attribute), x.dim(1), attribute);
  return x;
}

Value like_input(Call& c, Value by_head) { return c[0].rank() == 4 ? by_head : ops::merge_heads(by_head); }

/// A mask may stop short of the last keys, which it then hides.
Value mask_over(Value mask, const Expr& keys) {
  if (mask.rank() == 0 || mask.dim(-1) == keys) return mask;
  const Shape none(mask.rank(), 0);
  const Value hidden = is_float(mask.dtype()) ? ops::scalar_like(mask, -ops::kInfinity) : Value();
  return ops::pad(mask, none, ops::with(none, mask.rank() - 1, sym::max(keys - mask.dim(-1), 0)), hidden);
}

Results attention(Call& c) {
  enum Input : std::uint8_t { kQ, kK, kV, kMask, kPastK, kPastV, kKeyCounts };
  const Value q = by_head(c, c[kQ], "q_num_heads");
  Value k = by_head(c, c[kK], "kv_num_heads");
  Value v = by_head(c, c[kV], "kv_num_heads");

  ops::Scoring scoring{.softcap = c.real("softcap", 0)};
  if (c.has("scale")) scoring.scale = c.real("scale");
  if (c.optional(kPastK) || c.optional(kPastV)) {
    c.refuse_input(kKeyCounts, "nonpad_kv_seqlen, beside a past,");
    scoring.offset = c[kPastK].dim(2);
    k = ops::concat(std::array{c[kPastK], k}, 2);
    v = ops::concat(std::array{c[kPastV], v}, 2);
  } else if (c.optional(kKeyCounts)) {
    scoring.key_counts = scoring.batch_offsets = c[kKeyCounts];
    scoring.offset = -q.dim(2);
  }
  if (c.optional(kMask)) scoring.masks.push_back(mask_over(c[kMask], k.dim(2)));
  if (const std::int64_t size = c.integer("left_window_size", -1); size >= 0) scoring.window_before = size;
  if (const std::int64_t size = c.integer("right_window_size", -1); size >= 0) scoring.window_after = size;
  if (c.flag("is_causal")) scoring.window_after = 0;
  c.ignore("softmax_precision");  // Always float32 or better.

  const std::int64_t stage = c.integer("qk_matmul_output_mode", 0);
  check(stage >= 0 && stage <= 3, "attribute 'qk_matmul_output_mode' has the unsupported value {}", stage);
  Value scores;
  if (c.wants(3)) scores = ops::convert(ops::attention_scores(q, k, scoring, ops::ScoreStage(stage)), q.dtype());
  return {like_input(c, ops::scaled_dot_product_attention(q, k, ops::convert(v, q.dtype()), scoring)), k, v, scores};
}

Results flex_attention(Call& c) {
  ops::Scoring scoring;
  if (c.has("scale")) scoring.scale = c.real("scale");
  const DType precision = c.dtype("softmax_precision", ops::widened(c[0].dtype()));
  if (!c.has("score_mod") && !c.has("prob_mod")) return ops::scaled_dot_product_attention(c[0], c[1], c[2], scoring);

  const auto modified = [&](std::string_view name, Value x) {
    if (!c.has(name)) return x;
    check(c.subgraph(name).outputs.size() == 1, "the subgraph '{}' must have one output", name);
    return as_tensor(c.context().run(c.subgraph(name), {x}).front());
  };
  const Value scores = ops::convert(ops::attention_scores(c[0], c[1], scoring, ops::ScoreStage::Scaled), precision);
  const Value weights = modified("prob_mod", ops::softmax(modified("score_mod", scores), -1));
  return ops::convert(ops::matmul(weights, ops::convert(ops::repeat_heads(c[2], c[0].dim(1)), precision)),
                      c[2].dtype());
}

Results rotary_embedding(Call& c) {
  const Value x = by_head(c, c[0], "num_heads");
  const std::int64_t rotated = c.integer("rotary_embedding_dim", 0);
  ops::require_equal(c.graph(), 2 * c[1].dim(-1), rotated > 0 ? rotated : x.dim(3), "the features and their angles");
  const auto angles = [&](Value table) { return c.optional(3) ? ops::gather(table, c[3], 0) : table; };
  return like_input(c, ops::rotary_embedding(x, angles(c[1]), angles(c[2]), c.flag("interleaved")));
}

Results linear_attention(Call& c) {
  enum Input : std::uint8_t { kQ, kK, kV, kState, kDecay, kBeta };
  const std::int64_t key_heads = c.positive("kv_num_heads");
  const int rule = c.choice<int>("update_rule", {"linear", "gated", "delta", "gated_delta"}, "gated_delta");
  c.ignore("chunk_size");
  const Value q = ops::split_heads(c[kQ], c.positive("q_num_heads"));
  const Value decay = (rule & 1) != 0 ? ops::split_heads(c[kDecay], key_heads) : Value();
  const Value beta = (rule & 2) != 0 ? ops::split_heads(c[kBeta], c[kBeta].dim(-1)) : Value();
  const auto [output, state] = ops::linear_attention(
      q, ops::split_heads(c[kK], key_heads), ops::split_heads(c[kV], key_heads), c.optional(kState), decay, beta);
  const Value depth = ops::convert(ops::from_expr(c.graph(), q.dim(3)), DType::F32);
  const double scale = c.real("scale", 0);
  const Value scaled =
      scale != 0 ? ops::scaled(output, scale) : ops::apply(Op::Div, output, ops::apply(Op::Sqrt, depth));
  return {ops::convert(ops::merge_heads(scaled), q.dtype()),
          ops::convert(state, c.optional(kState) ? c[kState].dtype() : q.dtype())};
}

Results causal_conv_with_state(Call& c) {
  const Value x = c[0];
  ops::expect_rank(x, 3, "the input");
  const Expr kept = c[1].dim(2) - 1;
  const Value past = c.optional(3) ? c[3] : ops::full(c.graph(), x.dtype(), ops::with(x.shape(), 2, kept), 0);
  ops::require_shape(past, ops::with(x.shape(), 2, kept), "the past state");
  const Value all = ops::concat(std::array{past, x}, 2);
  Value y = ops::conv(all, c[1], c.optional(2), {.groups = c[1].dim(0).constant().value_or(1)});
  if (c.choice<int>("activation", {"none", "silu", "swish"}) != 0) {
    y = ops::unary(y, [](const Scalar& element) { return ops::swish(element); });
  }
  return {y, ops::narrow(all, 2, x.dim(2), kept)};
}

}  // namespace

Operators transformer_operators() {
  return {
      {"Attention", attention},
      {"CausalConvWithState", causal_conv_with_state},
      {"FlexAttention", flex_attention, "ai.onnx.preview"},
      {"LinearAttention", linear_attention},
      {"RotaryEmbedding", rotary_embedding},
  };
}

}  // namespace snugrt::onnx
