#pragma once

#include "ops/map.h"

namespace snugrt::hf {

/// Ends a decoder with the choice of tokens from logits[B, V]. What no sequence asks for has an extent of zero and
/// costs nothing, so one program serves any mix of searches. It adds these inputs:
///   normalize[B]      I32  non-zero to score by log-probability, not by logit
///   edited[E, 2]      I32  a sequence, or -1, and a token; no pair twice
///   edits[E, 2]       F32  a penalty that scales that score towards -inf, and a bias that is then added
///   ranked[R]         I32  the sequences whose K best tokens are needed
///   sampling[R, 4]    F32  temperature, top-k, top-p and min-p
///   keys[R]           U64  from which the random numbers follow
///   depth[K, 0], listed[C, 0]  whose shapes give K and C <= K
///   shown[L]          I32  the sequences whose logits are wanted
/// and these outputs:
///   best[B]           I32  the token with the highest score; -1 if the logits are not finite
///   drawn[R]          I32
///   candidates[R, C]  I32  the best tokens in order, with their F32 scores[R, C]
///   logits[L, V]      F32
void choose_tokens(ops::Value logits);

}  // namespace snugrt::hf
