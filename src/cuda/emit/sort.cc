#include <algorithm>
#include <array>

#include "cuda/emit/emitters.h"
#include "cuda/emit/schedule.h"

namespace snugrt::cuda {
namespace {

constexpr int kLargestTile = 2048;
constexpr int kWays = 16;
constexpr int kMergeThreads = 256;

struct SortedRuns {
  Argument keys;
  Argument indices;
};

}  // namespace

Steps emit_sort(Context& context, const Kernel& kernel, const compiler::SortKernel& sort) {
  const Expr& rows = sort.input.shape[0];
  const Expr& length = sort.input.shape[1];
  const Expr items = rows * length;
  const DType stored = kernel.arguments[sort.input.argument].dtype;
  const DType type = ir::register_type(stored);
  const DType key = size_of(type) == 8 ? DType::U64 : DType::U32;
  const std::int64_t longest = std::min(length.range().max, sym::kMaxSize);
  const int tile = std::max(power_of_two_from(longest, kLargestTile), 64);

  // Launches write to the two in turn. One takes no memory unless a merge follows the launch that first writes it.
  std::array<std::optional<SortedRuns>, 2> sides;
  for (std::int64_t side = 0, run = tile; side < 2 && run < longest; ++side, run *= kWays) {
    const Expr used = items * sym::less(run, length);
    sides[side] = {workspace(context, key, used), workspace(context, DType::I64, used)};
  }
  const auto runs = [&](KernelSource& source, int side) {
    return fmt::format(
        "snug::SortedRuns<{}>{{{}}}", storage_type(key),
        sides[side] ? source.pointer(sides[side]->keys) + ", " + source.pointer(sides[side]->indices) : "");
  };
  const auto address = [&](KernelSource& source, const View& view) {
    return fmt::format("{} + {}", source.pointer(kernel.arguments[view.argument]), source.integer(view.offset));
  };

  KernelSource tiles(context, "sort");
  tiles.include("sort.cuh");
  tiles.line("const auto key_at = [&](i64 i) {{ return {}snug::sort_key({}({})); }};", sort.descending ? "~" : "",
             register_name(type),
             spell_loaded(fmt::format("snug::load<1>({} + i)[0]", address(tiles, sort.input)), stored));
  print_dependency_wait(tiles);
  tiles.line("snug::sort_tile<{}, {}>({}, key_at, {}, {});", tile / 2, tile, tiles.integer(length), runs(tiles, 0),
             address(tiles, sort.indices));
  Steps steps{{tiles.finish({.grid = {rows * sym::ceil_div(length, tile), 1, 1}, .threads = tile / 2})}};

  int side = 0;
  for (std::int64_t run = tile; run < longest; run *= kWays, side ^= 1) {
    KernelSource merge(context, "merge");
    merge.include("sort.cuh");
    print_dependency_wait(merge);
    const std::string from = runs(merge, side);
    const std::string to = runs(merge, side ^ 1);
    merge.line("snug::merge_runs<{}, {}>({}, {}, 1LL << {}, {}, {}, {});", kMergeThreads, kWays, merge.integer(items),
               merge.integer(length), merge.opaque_int32(std::countr_zero(static_cast<std::uint64_t>(run))), from, to,
               address(merge, sort.indices));
    const Expr blocks = sym::ceil_div(items, kMergeThreads) * sym::less(run, length);
    steps.push_back({merge.finish({.grid = {blocks, 1, 1}, .threads = kMergeThreads})});
  }
  return steps;
}

}  // namespace snugrt::cuda
