#include <algorithm>

#include "cuda/emit/attention_source.h"
#include "cuda/emit/emitters.h"
#include "cuda/emit/schedule.h"

namespace snugrt::cuda {
namespace {

constexpr int kWidestValueTile = 128;
constexpr std::int64_t kMostSplits = 64;

/// See cuda/kernels/attention_mma.cuh, whose layout shared_bytes() mirrors.
struct Tiling {
  int element_bytes;
  int key_size;
  int value_tile;
  int row_warps = 1;
  int key_warps = 1;
  int keys = 16;
  int stages = 1;

  Tiling(DType dtype, std::int64_t key_size, std::int64_t value_size)
      : element_bytes(static_cast<int>(size_of(dtype))),
        key_size(static_cast<int>(key_size)),
        value_tile(static_cast<int>(16 * ceil_div(value_size, 16 * ceil_div(value_size, kWidestValueTile)))) {}

  int rows() const { return 16 * row_warps; }
  int step_keys() const { return keys * key_warps; }
  int shared_bytes() const {
    const int key_pitch = 32 * static_cast<int>(ceil_div(std::int64_t{key_size} * element_bytes, 32)) + 16;
    const int tiles = stages * step_keys() * (key_pitch + value_tile * element_bytes + 16);
    return rows() * key_pitch + std::max(tiles, key_warps * rows() * (value_tile + 8) * 4);
  }
};

Tiling choose_tiling(const Context& context, const AttentionProblem& problem) {
  const std::int64_t rows = context.extent(problem.queries * problem.heads / problem.key_heads);
  const std::int64_t heads = context.extent(problem.batch * problem.key_heads);
  const std::int64_t keys = context.extent(problem.keys);
  Tiling tiling(problem.dtype, problem.key_size, problem.value_size);

  // The fewest rows a block that need only one wave; the warps that are left share the keys. Eight warps
  // would have too little of a short sequence to repay merging their results.
  if (rows >= 128 && keys <= 128) tiling.row_warps = 2;
  while (tiling.row_warps < 8 && tiling.rows() < rows &&
         heads * ceil_div(rows, tiling.rows()) > context.gpu.multiprocessors) {
    tiling.row_warps *= 2;
  }
  if (tiling.row_warps == 8 && ceil_div(rows, 64) % 2 == 1 && rows < 512) tiling.row_warps = 4;
  const bool one_wave = heads * ceil_div(rows, tiling.rows()) <= context.gpu.multiprocessors;
  tiling.key_warps =
      std::min((one_wave ? 8 : std::max(4, tiling.row_warps)) / tiling.row_warps,
               one_wave ? power_of_two_from(ceil_div(keys, 16), 8) : power_of_two_from(ceil_div(keys, 32), 4));
  tiling.keys =
      static_cast<int>(16 * std::min<std::int64_t>(ceil_div(keys, 16 * tiling.key_warps), 8 / tiling.element_bytes));
  tiling.stages = keys > tiling.step_keys() ? 2 : 1;

  while (tiling.shared_bytes() > std::min(context.gpu.shared_bytes, one_wave ? 160 << 10 : 110 << 10)) {
    if (tiling.keys > 16) {
      tiling.keys -= 16;
    } else {
      (tiling.key_warps > 1 ? tiling.key_warps : tiling.row_warps > 1 ? tiling.row_warps : tiling.stages) /= 2;
    }
  }
  return tiling;
}

}  // namespace

bool has_attention_kernel(DType dtype, const Expr& key_size, const Expr& value_size) {
  constexpr std::int64_t kLongestRowBytes = 2048;  // The smallest tiling of such rows fits every GPU.
  return key_size.is_constant() && value_size.is_constant() && key_size.offset() > 0 && value_size.offset() > 0 &&
         std::max(key_size.offset(), value_size.offset()) * static_cast<std::int64_t>(size_of(dtype)) <=
             kLongestRowBytes;
}

Steps emit_mma_attention(Context& context, const AttentionProblem& problem) {
  const Tiling tiling = choose_tiling(context, problem);
  const Expr blocks = problem.batch * problem.key_heads *
                      sym::ceil_div(problem.queries * (problem.heads / problem.key_heads), tiling.rows());
  const Expr all_rows = problem.batch * problem.heads * problem.queries;
  const auto declare = [&](KernelSource& source) {
    source.include("attention_mma.cuh");
    problem.declare_config(
        source,
        fmt::format(
            "  static constexpr int kValueTile = {}, kRowWarps = {}, kKeyWarps = {}, kKeys = {}, kStages = {};\n"
            "  static constexpr int kCopyBytes = {};\n  static constexpr bool kCompensate = {};\n",
            tiling.value_tile, tiling.row_warps, tiling.key_warps, tiling.keys, tiling.stages, problem.row_alignment(),
            context.emission.precision() == compiler::Precision::Fp32));
  };

  // Few queries over many keys, as in decoding, fill the GPU only if blocks share the keys.
  Expr splits =
      sym::clamp(sym::min(problem.keys / (2 * tiling.step_keys()), context.gpu.multiprocessors / sym::max(blocks, 1)),
                 1, kMostSplits);
  if (2 * context.emission.hinted(blocks) > context.gpu.multiprocessors) splits = 1;
  const Expr is_split = sym::less(1, splits);
  const std::int64_t partial_floats = 8 * ceil_div(problem.value_size, 8) + 2;
  const Argument partials =
      splits == 1 ? Argument() : workspace(context, DType::F32, is_split * all_rows * splits * partial_floats);

  KernelSource source(context, "attention");
  declare(source);
  std::string arguments = problem.sizes(source);
  arguments += ", " + problem.print_operands(source);
  arguments += ", " + problem.print_score(source);
  arguments += ", " + problem.print_epilogue(source, kVectorBytes / tiling.element_bytes);
  arguments += ", " + (splits == 1 ? "nullptr" : source.pointer(partials));
  source.line("snug::MmaAttention<Config>::run({}, {});", arguments, problem.print_table(source));
  Steps steps{{source.finish({.grid = {blocks, splits, ceil_div(problem.value_size, tiling.value_tile)},
                              .threads = 32 * tiling.row_warps * tiling.key_warps,
                              .shared_bytes = tiling.shared_bytes()})}};
  if (splits == 1) return steps;

  KernelSource merge(context, "merge_attention");
  declare(merge);
  arguments = problem.sizes(merge);
  arguments += ", " + merge.pointer(partials);
  arguments += ", " + merge.int32(splits);
  merge.line("snug::MmaAttention<Config>::merge_attention({}, {});", arguments, problem.print_epilogue(merge, 1));
  steps.push_back({merge.finish(
      {.grid = {is_split * all_rows, 1, 1}, .threads = std::max(power_of_two_from(problem.value_size, 256), 32)})});
  return steps;
}

}  // namespace snugrt::cuda
