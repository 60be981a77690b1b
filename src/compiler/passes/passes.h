#pragma once

#include <cstdint>

#include "compiler/hints.h"
#include "compiler/target.h"
#include "ir/graph.h"

// Rewrites of the graph before fusion, in the order in which they run.
namespace snugrt::compiler {

/// Turns MatMul, elementwise work, softmax, MatMul into Attention, which never stores its scores.
ir::Graph recognize_attention(const ir::Graph& graph);

/// Moves masks that follow a short rule into the scores that use them. A causal one becomes the end of the keys.
ir::Graph inline_masks(const ir::Graph& graph);

/// Turns a Concat of slices of one tensor into a view of it.
ir::Graph join_slices(const ir::Graph& graph);

/// Where a single token or row of a result is read, computes only that one, as far back as rows are independent.
ir::Graph drop_unread_rows(const ir::Graph& graph);

/// Joins the projections of one tensor into queries, keys and values into one product. The joined weights are a copy,
/// so it stops after `max_bytes` of them.
ir::Graph join_projections(const ir::Graph& graph, const Hints& hints, std::int64_t max_bytes);

/// Where heads that were normed apart are concatenated, moves the elementwise work that follows ahead of the Concat.
ir::Graph delay_concats(const ir::Graph& graph);

/// Fp32 keeps what would be stored as halves in float32. Fp16 and Bf16 round the operands of products, and nothing
/// else: sums, norms, masks and residual streams that no product reads keep their range. Under Fp16, an operand that
/// does not fit fails the run.
ir::Graph set_precision(const ir::Graph& graph, Precision precision);

/// Gives large products with a constant weight E4M3 operands, with a scale for each row of the input, found in each
/// run, and for each output feature of the weight.
ir::Graph quantise_products(const ir::Graph& graph);

/// Offers each MatMul, Conv and Attention to Target::legalize.
ir::Graph legalize(const ir::Graph& graph, const Target& target, Precision precision);

}  // namespace snugrt::compiler
