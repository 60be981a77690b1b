#include <algorithm>

#include "cuda/emit/attention_source.h"
#include "cuda/emit/hook.h"
#include "cuda/emit/schedule.h"

namespace snugrt::cuda {
namespace {

/// Loads of keys that a thread has in flight; it has as many of values.
constexpr int kLoadsInFlight = 4;

engine::Launch emit_with(Context& context, const AttentionProblem& problem, int threads) {
  const int vector = std::max(problem.row_alignment() / static_cast<int>(size_of(problem.dtype)), 1);
  const std::int64_t vectors = ceil_div(std::max(problem.key_size, problem.value_size), vector);
  const int lanes = power_of_two_from(vectors, 32);
  const std::int64_t unroll = std::max<std::int64_t>(kLoadsInFlight / ceil_div(vectors, lanes), 1);

  KernelSource source(context, "paged_attention");
  source.include("attention_paged.cuh");
  problem.declare_config(
      source, fmt::format("  static constexpr int kVector = {}, kLanes = {}, kUnroll = {}, kThreads = {};\n", vector,
                          lanes, unroll, threads));
  std::string arguments = problem.sizes(source);
  arguments += ", " + problem.print_operands(source);
  arguments += ", " + problem.print_table(source);
  arguments += ", " + source.int32(problem.attention.k.shape[2]);
  arguments +=
      ", " + print_hook(source, problem.kernel.arguments,
                        problem.plain_scale > 0 ? ir::Body() : problem.attention.score,
                        {problem.batch, problem.heads, problem.queries, problem.keys}, {3, 1, is_half(problem.dtype)});
  source.line("snug::PagedAttention<Config>::run({}, {});", arguments, problem.print_epilogue(source, 1));
  return source.finish({.grid = {problem.batch * problem.heads, 1, 1}, .threads = threads});
}

}  // namespace

Steps emit_paged_attention(Context& context, const AttentionProblem& problem) {
  // While every block has a multiprocessor to itself, a wide one gets through its keys in the fewest round trips.
  const Expr few = sym::less_equal(problem.batch * problem.heads, 2 * context.gpu.multiprocessors);
  return {{engine::If{few, {{emit_with(context, problem, 256)}}, {{emit_with(context, problem, 64)}}}}};
}

}  // namespace snugrt::cuda
