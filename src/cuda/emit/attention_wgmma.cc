#include <algorithm>
#include <array>
#include <optional>

#include "cuda/emit/attention_source.h"
#include "cuda/emit/schedule.h"
#include "cuda/emit/wgmma_source.h"
#include "sym/shape.h"
#include "sym/transform.h"

namespace snugrt::cuda {
namespace {

constexpr int kPanelColumns = 64;
constexpr int kRowBytes = 128;
constexpr int kBarriersAndPaddingBytes = 1280;
constexpr int kFp8TileSide = 128;
constexpr int kFp8ValueRows = kFp8TileSide + 8;
/// Fewer queries do not repay quantising the keys.
constexpr std::int64_t kLeastFp8Queries = 1024;

/// See cuda/kernels/attention_wgmma.cuh.
struct Tiling {
  int panels = 1;
  bool fp8 = false;
  int consumers = 2;
  int keys = kFp8TileSide;
  int stages = 2;
  int cluster = 1;
  bool overlap = false;

  int rows() const { return 64 * consumers; }
  int value_rows() const { return fp8 ? kFp8ValueRows : keys; }
  int shared_bytes() const {
    const int stage_rows = (fp8 ? 1 : panels) * (keys + value_rows());
    return kBarriersAndPaddingBytes + kRowBytes * (2 * panels * rows() + stages * stage_rows);
  }
};

Tiling choose_tiling(const Context& context, const AttentionProblem& problem, bool fp8) {
  const std::int64_t queries = context.extent(problem.queries);
  const std::int64_t keys = std::max<std::int64_t>(context.emission.hinted(problem.keys), 64);
  const std::int64_t heads = context.extent(problem.batch * problem.heads);
  Tiling tiling{static_cast<int>(ceil_div(std::max(problem.key_size, problem.value_size), kPanelColumns)), fp8};

  // Narrow heads are bound by the softmax, which a third warpgroup hides, unless it leaves more rows idle.
  const auto rows_in_turn = [&](int rows) {
    return rows * ceil_div(heads * ceil_div(queries, rows), context.gpu.multiprocessors);
  };
  if (tiling.panels == 1 && 10 * rows_in_turn(192) <= 11 * rows_in_turn(128)) tiling.consumers = 3;

  // As many keys a tile as registers allow, evened out so that the last tile is nearly full.
  const bool plain = problem.plain_scale > 0;
  tiling.overlap = plain && tiling.panels == 2 && !fp8;
  const int most_keys = tiling.consumers == 3 ? (plain ? 128 : 96) : plain && tiling.panels == 1 ? 208 : 128;
  if (!fp8) tiling.keys = static_cast<int>(16 * ceil_div(keys, 16 * ceil_div(keys, most_keys)));
  for (tiling.stages = 4; tiling.stages > 2 && tiling.shared_bytes() > context.gpu.shared_bytes;) --tiling.stages;

  // Long attention is bound by power, and two blocks that share their keys and values draw less.
  const bool pairs_up = queries >= 2048 && keys >= 2048 && !sym::depends_on_loop(problem.attention.key_end, 2);
  if (tiling.overlap && pairs_up) tiling.cluster = 2;
  return tiling;
}

/// A snug::HeadMap over the first `rows` rows.
std::string head_map(KernelSource& source, const Argument& argument, const View& view, const Expr& rows, int box_rows) {
  const auto bytes = static_cast<int>(size_of(argument.dtype));
  TensorMap map{
      .argument = argument,
      .byte_offset = view.offset * bytes,
      .extents = {view.shape[3]},
      .format = {.element_bytes = bytes, .swizzle_bytes = kRowBytes, .box = {kRowBytes / bytes, box_rows, 1, 1}}};
  for (int axis = 2; axis >= 0; --axis) {
    const bool repeats = view.strides[axis] == 0;
    map.extents.push_back(repeats ? 1 : axis == 2 ? rows : view.shape[axis]);
    map.byte_strides.push_back(repeats ? kVectorBytes : view.strides[axis] * bytes);
  }
  return fmt::format("{{{}, {:d}, {:d}}}", source.tensor_map(map), view.strides[1] != 0, view.strides[0] != 0);
}

/// What the kernel multiplies the queries and the weights by.
struct KeysAndValues {
  std::array<Argument, 2> arguments;
  std::array<View, 2> views;
  std::array<Expr, 2> rows;
  std::optional<Argument> tile_scales;  ///< If they are E4M3.
};

KeysAndValues as_given(const AttentionProblem& problem) {
  const compiler::AttentionKernel& attention = problem.attention;
  // Rows that no query sees may hold anything, as in a cache, so the maps end before them.
  const Shape last_query{0, 0, problem.queries - 1};
  const Expr seen = sym::min(sym::max(sym::substitute_loops(attention.key_end, last_query), 1), problem.keys);
  return {{problem.kernel.arguments[attention.k.argument], problem.kernel.arguments[attention.v.argument]},
          {attention.k, attention.v},
          {seen, seen}};
}

engine::Launch emit_kernel(Context& context, const AttentionProblem& problem, const KeysAndValues& operands) {
  const Tiling tiling = choose_tiling(context, problem, operands.tile_scales.has_value());
  const Operand operand = tiling.fp8 ? Operand::E4M3 : problem.operand();
  const bool take_turns = !tiling.fp8 && context.emission.hinted(problem.keys) > tiling.keys;

  KernelSource source(context, tiling.fp8 ? "attention_fp8" : "attention");
  source.include("attention_wgmma.cuh");
  problem.declare_config(
      source,
      fmt::format(
          "  static constexpr int kPanels = {}, kConsumers = {}, kKeys = {}, kStages = {}, kCluster = {};\n"
          "  static constexpr bool kTakeTurns = {}, kOverlap = {}, kFp8 = {};\n{}{}",
          tiling.panels, tiling.consumers, tiling.keys, tiling.stages, tiling.cluster, take_turns, tiling.overlap,
          tiling.fp8,
          wgmma_source("multiply_keys", {.type = operand, .columns = tiling.keys, .a_in_registers = tiling.fp8}),
          wgmma_source("multiply_values", {.type = operand,
                                           .columns = tiling.fp8 ? kFp8ValueRows : kPanelColumns * tiling.panels,
                                           .a_in_registers = true,
                                           .b_transposed = !tiling.fp8})));

  const View& q = problem.attention.q;
  std::string arguments = problem.sizes(source);
  arguments += ", " + head_map(source, problem.kernel.arguments[q.argument], q, problem.queries, tiling.rows());
  for (int i = 0; i < 2; ++i) {
    const int box_rows = (i == 0 ? tiling.keys : tiling.value_rows()) / tiling.cluster;
    arguments += ", " + head_map(source, operands.arguments[i], operands.views[i], operands.rows[i], box_rows);
  }
  arguments += ", " + problem.print_score(source);
  arguments += ", " + problem.print_epilogue(source, 8);
  arguments += operands.tile_scales
                   ? fmt::format(", snug::Fp8Attention<Config>{{{}}}", source.pointer(*operands.tile_scales))
                   : ", snug::HalfAttention<Config>()";
  source.line("snug::WgmmaAttention<Config>::run({});", arguments);

  const Expr items = problem.batch * problem.heads * sym::ceil_div(problem.queries, tiling.rows() * tiling.cluster);
  return source.finish({.grid = {sym::min(items, context.gpu.multiprocessors / tiling.cluster) * tiling.cluster, 1, 1},
                        .threads = 128 * (tiling.consumers + 1),
                        .cluster = {tiling.cluster, 1, 1},
                        .shared_bytes = tiling.shared_bytes()});
}

/// See cuda/kernels/attention_fp8.cuh. The workspace is empty unless `used`.
Steps emit_in_fp8(Context& context, const AttentionProblem& problem, const Expr& used) {
  const Expr seen_keys = as_given(problem).rows[0];
  const Expr tiles_per_head = sym::ceil_div(seen_keys, kFp8TileSide);
  const Expr tiles = problem.batch * problem.key_heads * tiles_per_head;
  const Argument scales = workspace(context, DType::F32, used * tiles * 2);
  KeysAndValues quantised{.rows = {tiles_per_head * kFp8TileSide, tiles_per_head * kFp8ValueRows},
                          .tile_scales = scales};
  for (int i = 0; i < 2; ++i) {
    const Shape shape{problem.batch, problem.key_heads, quantised.rows[i], kFp8TileSide};
    quantised.arguments[i] = workspace(context, DType::U8, used * sym::product(shape));
    quantised.views[i] = {0, 0, shape, sym::dense_strides(shape)};
  }

  KernelSource source(context, "quantise_keys");
  source.include("attention_fp8.cuh");
  problem.declare_config(source, "");
  std::string arguments = problem.print_operand(source, problem.attention.k);
  arguments += ", " + problem.print_operand(source, problem.attention.v);
  for (const Expr& size : {problem.key_heads, seen_keys}) arguments += ", " + source.int32(size);
  for (const Argument& result : quantised.arguments) arguments += ", " + source.pointer(result);
  source.line("snug::quantise_tiles<Config>({}, {});", arguments, source.pointer(scales));
  return {{source.finish({.grid = {tiles, 2, 1}, .threads = 128, .min_blocks_per_multiprocessor = 5})},
          {emit_kernel(context, problem, quantised)}};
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

Steps emit_wgmma_attention(Context& context, const AttentionProblem& problem) {
  // Narrower heads are bound by the softmax, and gain nothing.
  const bool suits_fp8 = context.emission.precision() == compiler::Precision::Fp8 && problem.plain_scale > 0 &&
                         !problem.has_key_bias && std::min(problem.key_size, problem.value_size) > kPanelColumns;
  const Expr in_fp8 = suits_fp8 ? sym::less(kLeastFp8Queries - 1, problem.queries) : 0;
  if (in_fp8 == 1) return emit_in_fp8(context, problem, 1);
  Steps in_halves{{emit_kernel(context, problem, as_given(problem))}};
  if (in_fp8 == 0) return in_halves;
  return {{engine::If{in_fp8, emit_in_fp8(context, problem, in_fp8), std::move(in_halves)}}};
}

}  // namespace snugrt::cuda
