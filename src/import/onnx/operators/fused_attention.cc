// The attention operators that ONNX Runtime's optimiser and model builder write.

#include <array>

#include "base/error.h"
#include "import/onnx/operators.h"
#include "ops/arithmetic.h"
#include "ops/elementwise.h"
#include "ops/indexing.h"
#include "ops/products.h"
#include "ops/quantize.h"
#include "ops/rearrange.h"
#include "ops/transformer.h"
#include "ops/values.h"
#include "ops/views.h"

namespace snugrt::onnx {
namespace {

using ops::Point;

ops::Scoring read_scoring(Call& c, Value bias) {
  ops::Scoring scoring;
  if (const double scale = c.real("scale", 0); scale != 0) scoring.scale = scale;
  if (bias) scoring.masks.push_back(bias);
  return scoring;
}

/// Ones and zeros over [B, T] or [B, S, T]; or each entry's end [B], perhaps followed by each entry's start.
Value padding_bias(Value mask, const Expr& batch, const Expr& keys, double penalty) {
  check(mask.rank() >= 1 && mask.rank() <= 3, "a mask of {} axes is not supported", mask.rank());
  GraphBuilder& graph = mask.graph();
  Value visible = mask;
  if (mask.rank() == 1) {
    graph.require(sym::max(sym::equal(mask.dim(0), batch), sym::equal(mask.dim(0), 2 * batch)),
                  "a mask of one axis must hold one or two entries for each of the batch");
    visible = ops::map(graph, DType::Bool, {batch, keys}, [&](Point& point) {
      const Scalar key = convert(point.index(point.at()[1]), mask.dtype());
      return (key < point.load(mask, {point.at()[0]})) & (key >= point.load_or(mask, {batch + point.at()[0]}, 0));
    });
  }
  const auto number = [&](double value) { return ops::full(graph, DType::F32, {}, value); };
  const Value bias = ops::where(ops::convert(visible, DType::Bool), number(0), number(penalty));
  return ops::unsqueeze(bias, mask.rank() == 3 ? Axes{1} : Axes{1, 2});
}

struct Heads {
  Value q;
  Value k;
  Value v;
};

/// Appends the keys and values to their past, if there is one, and attends.
Value attend(Call& c, Heads& heads, Value past_k, Value past_v, Value mask, Value bias) {
  ops::Scoring scoring = read_scoring(c, bias);
  if (past_k) {
    scoring.offset = past_k.dim(2);
    heads.k = ops::concat(std::array{past_k, heads.k}, 2);
    heads.v = ops::concat(std::array{past_v, heads.v}, 2);
  }
  const double penalty = c.real("mask_filter_value", -10000);
  if (mask) scoring.masks.push_back(padding_bias(mask, heads.q.dim(0), heads.k.dim(2), penalty));
  if (c.flag("unidirectional")) scoring.window_after = 0;
  return ops::merge_heads(ops::scaled_dot_product_attention(heads.q, heads.k, heads.v, scoring));
}

/// `projected` holds the queries, keys and values side by side; `both_past` stacks the past keys and values.
Results attend_projected(Call& c, Value projected, Value both_past, Value mask, Value bias) {
  c.only("past_present_share_buffer", 0);
  c.only("do_rotary", 0);
  c.ignore("rotary_embedding_dim");
  const Call::Integers widths = c.integers("qkv_hidden_sizes");
  check(widths.empty() || widths.size() == 3, "attribute 'qkv_hidden_sizes' must have 3 values");

  const Values parts =
      ops::split(projected, -1, widths.empty() ? Shape(3, projected.dim(-1) / 3) : Shape(widths.begin(), widths.end()));
  const std::int64_t count = c.positive("num_heads");
  Heads heads{ops::split_heads(parts[0], count), ops::split_heads(parts[1], count), ops::split_heads(parts[2], count)};
  Values past(2);
  if (both_past) {
    ops::require_equal(c.graph(), both_past.dim(0), 2, "the first extent of the past and 2");
    past = {ops::pick(both_past, 0, 0), ops::pick(both_past, 0, 1)};
  }
  const Value y = attend(c, heads, past[0], past[1], mask, bias);
  return {y, c.wants(1) ? ops::stack({heads.k, heads.v}, 0) : Value()};
}

Results attention(Call& c) {
  enum Input : std::uint8_t { kX, kWeight, kBias, kMask, kPast, kScoreBias, kPastLength };
  c.refuse_input(kPastLength, "past_sequence_length");
  const Value projected = ops::plus_optional(ops::matmul(c[kX], c[kWeight]), c.optional(kBias));
  return attend_projected(c, projected, c.optional(kPast), c.optional(kMask), c.optional(kScoreBias));
}

Results quantized_attention(Call& c) {
  enum Input : std::uint8_t { kX, kWeight, kBias, kScale, kWeightScale, kMask, kZero, kWeightZero, kPast };
  const Value product = ops::quantized_matmul(c[kX], {c[kScale], c.optional(kZero)}, c[kWeight],
                                              {c[kWeightScale], c.optional(kWeightZero)});
  const Value projected = ops::plus_optional(ops::convert(product, c[kBias].dtype()), c[kBias]);
  return attend_projected(c, projected, c.optional(kPast), c.optional(kMask), {});
}

Results multi_head_attention(Call& c) {
  enum Input : std::uint8_t { kQ, kK, kV, kBias, kMask, kScoreBias, kPastK, kPastV, kPastLength, kIndirection };
  c.refuse_input(kPastLength, "past_sequence_length");
  c.refuse_input(kIndirection, "cache_indirection");
  check(!c.wants(3), "the output 'qk' is not supported");
  const std::int64_t count = c.positive("num_heads");

  // Keys and values come alone, already by head, or packed as [B, S, heads, 2 or 3, D].
  Values parts{c[kQ], c.optional(kK), c.optional(kV)};
  const int first_packed = c[kQ].rank() == 5 ? kQ : c[kK].rank() == 5 ? kK : kBias;
  for (int i = first_packed; i < kBias; ++i) {
    const Value all = c[first_packed];
    ops::require_equal(c.graph(), all.dim(3), kBias - first_packed, "the packed axis and the number of tensors");
    parts[i] = ops::reshape(ops::pick(all, 3, i - first_packed), {all.dim(0), all.dim(1), all.dim(2) * all.dim(4)});
  }
  if (c.optional(kBias)) {
    const Expr width = parts[kQ].dim(-1);
    const Values biases = ops::split(c[kBias], 0, {width, width, c[kBias].dim(0) - 2 * width});
    for (int i = 0; i < 3; ++i) parts[i] = parts[i].rank() == 3 ? ops::plus_optional(parts[i], biases[i]) : parts[i];
  }
  for (Value& part : parts) part = part.rank() == 4 ? part : ops::split_heads(part, count);

  Heads heads{parts[kQ], parts[kK], parts[kV]};
  const Value y = attend(c, heads, c.optional(kPastK), c.optional(kPastV), c.optional(kMask), c.optional(kScoreBias));
  return {y, heads.k, heads.v};
}

/// [B, length]: starts[b], starts[b] + 1, ...
Value counted_from(Value starts, const Expr& length) {
  return ops::map(starts.graph(), DType::I64, {starts.dim(0), length}, [&](Point& point) {
    return convert(point.load(starts, {point.at()[0]}), DType::I64) + point.index(point.at()[1]);
  });
}

Value rotated(Value x, Value cosines, Value sines, Value positions, bool interleaved) {
  return ops::rotary_embedding(x, ops::gather(cosines, positions, 0), ops::gather(sines, positions, 0), interleaved);
}

Results rotary_embedding(Call& c) {
  c.only("is_packed_batching", 0);
  check(c.real("scale", 1) == 1, "attribute 'scale' is supported only as 1");
  const std::int64_t features = c.integer("rotary_embedding_dim", 0);
  const Expr pairs = features > 0 ? features / 2 : c[2].dim(-1);
  const std::int64_t count = c.integer("num_heads", 0);
  const Value x = c[0].rank() == 4 ? c[0] : ops::split_heads(c[0], count > 0 ? count : c[0].dim(-1) / (2 * pairs));
  const Value positions = c[1].rank() == 2 ? c[1] : counted_from(ops::reshape(c[1], {1}), x.dim(2));
  const Value y =
      rotated(x, ops::slice(c[2], -1, 0, pairs), ops::slice(c[3], -1, 0, pairs), positions, c.flag("interleaved"));
  return c[0].rank() == 4 ? y : ops::merge_heads(y);
}

/// Each entry's first starts[b] steps of the past, then the new steps, then zeros.
Value appended(Value past, Value fresh, Value starts, const Expr& length) {
  if (past) ops::require_shape(past, ops::with(fresh.shape(), 2, past.dim(2)), "the past");
  return ops::map(fresh.graph(), fresh.dtype(), ops::with(fresh.shape(), 2, length), [&](Point& point) {
    const Scalar step = point.index(point.at()[2]) - point.load(starts, {point.at()[0]});
    const Scalar recent = point.load(fresh, ops::with(point.at(), 2, point.clamped_index(step, fresh.dim(2))));
    const Scalar rest = select(step < point.index(fresh.dim(2)), recent, 0);
    return past ? select(step < 0, point.load_or(past, point.at(), 0), rest) : rest;
  });
}

Results group_query_attention(Call& c) {
  enum Input : std::uint8_t { kQ, kK, kV, kPastK, kPastV, kLastKeys, kTotal, kCos, kSin, kPositions, kScoreBias, kEnd };
  for (int input = kEnd; input < c.input_count(); ++input) c.refuse_input(input, fmt::format("number {}", input));
  check(c.integer("smooth_softmax", 0) <= 0, "attribute 'smooth_softmax' is not supported");
  c.only("qk_output", 0);
  const std::int64_t count = c.positive("num_heads");
  const std::int64_t key_count = c.positive("kv_num_heads");
  const Values parts =
      c.optional(kK) ? Values{ops::split_heads(c[kQ], count), ops::split_heads(c[kK], key_count),
                              ops::split_heads(c[kV], key_count)}
                     : ops::split(ops::split_heads(c[kQ], count + 2 * key_count), 1, {count, key_count, key_count});
  Heads heads{parts[0], parts[1], parts[2]};

  ops::Scoring scoring = read_scoring(c, c.optional(kScoreBias));
  const Expr steps = heads.q.dim(2);
  const Value last_keys = ops::convert(ops::reshape(c[kLastKeys], {heads.q.dim(0)}), DType::I64);
  scoring.key_counts = ops::unary(last_keys, [](const Scalar& last) { return last + 1; });
  // A padded prompt has fewer keys than steps, and no past.
  const Value starts = scoring.batch_offsets =
      ops::unary(scoring.key_counts, [&](const Scalar& keys) { return max(keys - keys.builder().index(steps), 0); });
  scoring.softcap = c.real("softcap", 0);
  scoring.window_after = 0;
  if (const std::int64_t window = c.integer("local_window_size", -1); window > 0) scoring.window_before = window - 1;

  const bool interleaved = c.flag("rotary_interleaved");
  if (c.flag("do_rotary")) {
    const Value positions = c.optional(kPositions) ? c[kPositions] : counted_from(starts, steps);
    heads.q = rotated(heads.q, c[kCos], c[kSin], positions, interleaved);
    heads.k = rotated(heads.k, c[kCos], c[kSin], positions, interleaved);
  }
  const Expr length = sym::max(ops::to_size(c[kTotal]), c.optional(kPastK) ? c[kPastK].dim(2) : 0);
  const Value k = appended(c.optional(kPastK), heads.k, starts, length);
  const Value v = appended(c.optional(kPastV), heads.v, starts, length);
  return {ops::merge_heads(ops::scaled_dot_product_attention(heads.q, k, v, scoring)), k, v};
}

}  // namespace

Operators fused_attention_operators() {
  return {
      {"Attention", attention, kMicrosoft},
      {"GroupQueryAttention", group_query_attention, kMicrosoft},
      {"MultiHeadAttention", multi_head_attention, kMicrosoft},
      {"QAttention", quantized_attention, kMicrosoft},
      {"RotaryEmbedding", rotary_embedding, kMicrosoft},
  };
}

}  // namespace snugrt::onnx
