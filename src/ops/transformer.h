#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "ops/map.h"

// The layers of transformers, over ops::attention.
namespace snugrt::ops {

/// [B, S, heads * D] to [B, heads, S, D], and back.
Value split_heads(Value x, const Expr& heads);
Value merge_heads(Value x);
/// Repeats each head of x[B, G, ...] in place until there are `heads`.
Value repeat_heads(Value x, const Expr& heads);

/// How q . k becomes the argument of the softmax.
struct Scoring {
  std::optional<double> scale;  ///< By default 1 / sqrt(D).
  double softcap = 0;           ///< If positive, scaled scores become softcap * tanh(score / softcap).
  /// Each broadcasts to [B, H, S, T]. A Bool one hides keys where it is false; any other is added.
  std::vector<Value> masks;
  Value key_counts;  ///< Over the batch, or absent: the keys from here on are hidden.

  /// The position among the keys of query 0: this, plus an entry of `batch_offsets` if there is one.
  Expr offset = 0;
  Value batch_offsets;
  /// How far before and after its own position a query sees. Causal attention sees 0 after.
  std::optional<std::int64_t> window_before;
  std::optional<std::int64_t> window_after;
};

/// q[B, H, S, D], k[B, G, T, D] and v[B, G, T, E] give [B, H, S, E]. A query that sees no key gives zeros.
Value scaled_dot_product_attention(Value q, Value k, Value v, const Scoring& scoring);

enum class ScoreStage : std::uint8_t { Scaled, Capped, Masked, Probabilities };
/// The [B, H, S, T] tensor that attention never stores, for models that ask for it. Halves give float32.
Value attention_scores(Value q, Value k, const Scoring& scoring, ScoreStage stage);

/// Rotates pairs among the first 2 * R features of x[B, H, S, D], by cosines and sines that broadcast to [B, S, R].
/// A pair is two neighbours if `interleaved`, else features r and R + r.
Value rotary_embedding(Value x, Value cosines, Value sines, bool interleaved);

struct LinearAttention {
  Value output;  ///< [B, H, S, E]
  Value state;   ///< [B, G, D, E]
};
/// Step by step: state *= exp(decay); v = beta * (v - k . state); state += k v^T; output = q . state. The decay
/// broadcasts to k and beta to v; they and the first state may be absent. The results are float32.
LinearAttention linear_attention(Value q, Value k, Value v, Value state, Value decay, Value beta);

}  // namespace snugrt::ops
