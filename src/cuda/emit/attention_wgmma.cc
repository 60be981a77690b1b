#include <algorithm>

#include "cuda/emit/attention_source.h"
#include "cuda/emit/schedule.h"
#include "cuda/emit/wgmma_source.h"
#include "sym/transform.h"

namespace snugrt::cuda {
namespace {

constexpr int kPanelColumns = 64;
constexpr int kRowBytes = 128;
constexpr int kBarriersAndPaddingBytes = 1280;

/// See cuda/kernels/attention_wgmma.cuh.
struct Tiling {
  int panels = 1;
  int consumers = 2;
  int keys = 128;
  int stages = 2;

  int rows() const { return 64 * consumers; }
  int shared_bytes() const { return kBarriersAndPaddingBytes + panels * kRowBytes * 2 * (rows() + stages * keys); }
};

Tiling choose_tiling(const Context& context, const AttentionProblem& problem) {
  const std::int64_t queries = std::max<std::int64_t>(context.emission.hinted(problem.queries), 1);
  const std::int64_t keys = std::max<std::int64_t>(context.emission.hinted(problem.keys), 64);
  const std::int64_t heads = std::max<std::int64_t>(context.emission.hinted(problem.batch * problem.heads), 1);
  Tiling tiling{static_cast<int>(ceil_div(std::max(problem.key_size, problem.value_size), kPanelColumns))};

  // Narrow heads are bound by the softmax, which a third warpgroup hides, unless it leaves more rows idle.
  const auto rows_in_turn = [&](int rows) {
    return rows * ceil_div(heads * ceil_div(queries, rows), context.gpu.multiprocessors);
  };
  if (tiling.panels == 1 && 10 * rows_in_turn(192) <= 11 * rows_in_turn(128)) tiling.consumers = 3;

  // As many keys a tile as registers allow, evened out so that the last tile is nearly full.
  const bool plain = problem.plain_scale > 0;
  const int most_keys = tiling.consumers == 3 ? (plain ? 128 : 96) : !plain ? 128 : tiling.panels == 1 ? 208 : 160;
  tiling.keys = static_cast<int>(16 * ceil_div(keys, 16 * ceil_div(keys, most_keys)));
  for (tiling.stages = 4; tiling.stages > 2 && tiling.shared_bytes() > context.gpu.shared_bytes;) --tiling.stages;
  return tiling;
}

/// A snug::HeadMap over the first `rows` rows.
std::string head_map(KernelSource& source, const Kernel& kernel, const View& view, const Expr& rows, int box_rows) {
  TensorMap map{.argument = kernel.arguments[view.argument],
                .byte_offset = view.offset * 2,
                .extents = {view.shape[3]},
                .format = {.swizzle_bytes = kRowBytes, .box = {kPanelColumns, box_rows, 1, 1}}};
  for (int axis = 2; axis >= 0; --axis) {
    const bool repeats = view.strides[axis] == 0;
    map.extents.push_back(repeats ? 1 : axis == 2 ? rows : view.shape[axis]);
    map.byte_strides.push_back(repeats ? kVectorBytes : view.strides[axis] * 2);
  }
  return fmt::format("{{{}, {:d}, {:d}}}", source.tensor_map(map), view.strides[1] != 0, view.strides[0] != 0);
}

}  // namespace

bool fits_wgmma_attention(const Gpu& gpu, const AttentionProblem& problem) {
  const compiler::AttentionKernel& attention = problem.attention;
  for (const View* view : {&attention.q, &attention.k, &attention.v}) {
    if (view->strides[2] == 0 || !std::ranges::all_of(view->strides, sym::proves_non_negative)) return false;
  }
  return gpu.has_wgmma && is_half(problem.dtype) && problem.row_alignment() == kVectorBytes &&
         std::max(problem.key_size, problem.value_size) <= 2 * kPanelColumns &&
         !sym::depends_on_loop(attention.key_end, 0) && !sym::depends_on_loop(attention.key_end, 1);
}

engine::Launch emit_wgmma_attention(Context& context, const AttentionProblem& problem) {
  const compiler::AttentionKernel& attention = problem.attention;
  const Tiling tiling = choose_tiling(context, problem);
  const Operand operand = problem.dtype == DType::F16 ? Operand::F16 : Operand::BF16;
  const bool take_turns = context.emission.hinted(problem.keys) > std::int64_t{2} * tiling.keys;

  KernelSource source(context, "attention");
  source.include("attention_wgmma.cuh");
  problem.declare_config(source,
                         fmt::format("  static constexpr int kPanels = {}, kConsumers = {}, kKeys = {}, kStages = {};\n"
                                     "  static constexpr bool kTakeTurns = {};\n{}{}",
                                     tiling.panels, tiling.consumers, tiling.keys, tiling.stages, take_turns,
                                     wgmma_source("multiply_keys", {.type = operand, .columns = tiling.keys}),
                                     wgmma_source("multiply_values", {.type = operand,
                                                                      .columns = kPanelColumns * tiling.panels,
                                                                      .a_in_registers = true,
                                                                      .b_transposed = true})));

  // Rows that no query sees may hold anything, as in a cache, so the maps end before them.
  const Shape last_query{0, 0, problem.queries - 1};
  const Expr seen_keys = sym::min(sym::max(sym::substitute_loops(attention.key_end, last_query), 1), problem.keys);
  std::string arguments = problem.sizes(source);
  arguments += ", " + head_map(source, problem.kernel, attention.q, problem.queries, tiling.rows());
  arguments += ", " + head_map(source, problem.kernel, attention.k, seen_keys, tiling.keys);
  arguments += ", " + head_map(source, problem.kernel, attention.v, seen_keys, tiling.keys);
  arguments += ", " + problem.print_score(source);
  source.line("snug::WgmmaAttention<Config>::run({}, {});", arguments, problem.print_epilogue(source, 8));

  const Expr items = problem.batch * problem.heads * sym::ceil_div(problem.queries, tiling.rows());
  return source.finish({.grid = {sym::min(items, context.gpu.multiprocessors), 1, 1},
                        .threads = 128 * (tiling.consumers + 1),
                        .shared_bytes = tiling.shared_bytes()});
}

}  // namespace snugrt::cuda
