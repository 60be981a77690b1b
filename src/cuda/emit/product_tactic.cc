#include "cuda/emit/product_tactic.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/arithmetic.h"

namespace snugrt::cuda {
namespace {

constexpr int kMaxStages = 16;
constexpr int kSystemSharedBytes = 1024;  // What the driver keeps of each block's share.
/// What a thread needs beside its accumulators.
constexpr int kSpareRegisters = 30;

int shared_limit(const Gpu& gpu, int residents) {
  return (gpu.shared_bytes + kSystemSharedBytes) / residents - kSystemSharedBytes;
}

/// Each of a multiprocessor's four schedulers has 512 registers a lane.
int register_limit(const Tactic& tactic) {
  return std::min(512 / ceil_div(tactic.threads() / 32 * tactic.residents, 4) / 8 * 8, 255);
}

/// Whether a smaller tile would cover the extent just as well.
bool oversized(int tile, std::int64_t extent, int smallest) { return tile > smallest && tile >= 2 * extent; }

/// Enough that a patch is free whenever the stage that first needs the next one is.
int patches_needed(const Tactic& tactic, const ProductProblem& problem) {
  const std::int64_t steps_a_patch = problem.taps / tactic.stage_taps;
  const std::int64_t needed = ceil_div(tactic.stages - 1, steps_a_patch) + 1;
  return static_cast<int>(tactic.persistent != 0 ? needed
                                                 : std::min(needed, steps_of(tactic, problem) / steps_a_patch));
}

/// Gives the tactic as many stages as fit and help, and says whether those are enough.
bool fill_stages(Tactic& tactic, const ProductProblem& problem, const Gpu& gpu, int most) {
  const std::int64_t steps = tactic.persistent != 0 ? most : steps_of(tactic, problem);
  tactic.stages = static_cast<int>(std::clamp<std::int64_t>(steps + 1 - tactic.wgmma, 2, most));
  for (const int fewest = std::min(tactic.stages, tactic.wgmma != 0 ? 3 : 2); tactic.stages >= fewest;
       --tactic.stages) {
    if (tactic.patches != 0) tactic.patches = patches_needed(tactic, problem);
    if (shared_layout(tactic, problem).total <= shared_limit(gpu, tactic.residents)) return true;
  }
  return false;
}

/// Gives the epilogue as long a batch of loads as the registers allow, and says whether the tactic fits them.
bool fill_run_batch(Tactic& tactic, const ProductProblem& problem) {
  const int rows = tactic.wgmma != 0 ? round_up(tactic.tile_m, 64) : tactic.tile_m;
  const int sums = rows * tactic.tile_n / (32 * tactic.warps_m * tactic.warps_n);
  const int spare = register_limit(tactic) - kSpareRegisters;
  const int a_row = ceil_div(problem.loaded_bytes * problem.run, 4);
  const int columns = ceil_div(std::max(problem.column_bytes, 4) * problem.run, 4);
  // With one tile to a block, consumers hold a batch of loads while they multiply.
  const bool held = tactic.wgmma != 0 && tactic.persistent == 0;
  const auto fits = [&](int batch) {
    return sums + (held ? batch * a_row + columns : 0) <= spare &&
           2 * batch * a_row + columns + 2 * problem.run <= spare;
  };
  // Heavy arithmetic hides latency by itself, and is slow to compile many times over.
  tactic.run_batch = problem.epilogue_effort > 12 || problem.loaded_bytes == 0 ? 2 : 8;
  while (tactic.run_batch > 1 && !fits(tactic.run_batch)) tactic.run_batch /= 2;
  return sums + (held ? problem.run : 0) <= spare;
}

class WgmmaTactics {
 public:
  WgmmaTactics(const ProductProblem& problem, const Gpu& gpu) : problem_(problem), gpu_(gpu) {}

  std::vector<Tactic> list() && {
    Tactic tactic{.wgmma = 1, .tile_k = 128 / bytes_of(problem_.type)};
    const auto too_deep = [&] {
      return problem_.exact_depth ? problem_.k % tactic.tile_k != 0 : tactic.tile_k >= 2 * problem_.k;
    };
    while (tactic.tile_k * bytes_of(problem_.type) > 32 && too_deep()) tactic.tile_k /= 2;

    for (const int height : {16, 32, 64, 128, 192, 256}) {
      for (const int tile_n : {16, 32, 48, 64, 80, 96, 128, 160, 192, 256}) {
        if (oversized(height, problem_.m, 64) || oversized(tile_n, problem_.n, 16)) continue;
        if (height < 64 && !problem_.a.along_k) continue;
        tactic.tile_m = height;
        tactic.tile_n = tile_n;
        tactic.warps_m = height == 256 ? 8 : 4 * ceil_div(height, 64);
        if (height >= 64 && problem_.patch[0].taps != 0) add_patched(tactic);
        // A few rows of tiles share the rows evenly, which leaves the busiest block less to load.
        if (height >= 64 && problem_.a.along_k && problem_.m > height) {
          const auto even = round_up(ceil_div(problem_.m, ceil_div(problem_.m, height)), 8);
          if (even > height - 32) tactic.tile_m = static_cast<int>(even);
        }
        add_clusters(tactic);
      }
    }
    return std::move(tactics_);
  }

 private:
  void add_patched(Tactic tactic) {
    tactic.patches = 1;
    add_clusters(tactic);
    tactic.stage_taps = problem_.patch[1].taps;
    if (tactic.stage_taps > 1) add_clusters(tactic);
  }

  void add_clusters(Tactic tactic) {
    const std::int64_t down = tiles_down(tactic, problem_);
    const std::int64_t across = ceil_div(problem_.n, tactic.tile_n);
    const std::int64_t tiles = down * across * problem_.groups;
    const std::int64_t steps = tactic.patches != 0 ? ceil_div(problem_.k, tactic.tile_k) : steps_of(tactic, problem_);
    for (const int split : {2, 3, 4, 6, 8}) {
      Tactic divided = tactic;
      divided.split = split;
      if (split <= steps && tiles * split <= 2L * gpu_.multiprocessors) add_single(divided, tiles * split);
    }

    tactic.half_staging = problem_.half_result ? 1 : 0;
    const bool shares = tactic.tile_m * tactic.tile_n >= 128 * 64 && tactic.tile_k * bytes_of(problem_.type) == 128;
    for (const auto& [cluster_m, cluster_n] : {std::pair{1, 1}, {2, 1}, {1, 2}}) {
      if (cluster_m * cluster_n > 1 && (!shares || down < cluster_m || across % cluster_n != 0)) continue;
      if (cluster_n > 1 && (tactic.patches != 0 || tactic.tile_m % 16 != 0)) continue;
      tactic.cluster_m = cluster_m;
      tactic.cluster_n = cluster_n;
      const std::size_t before = tactics_.size();
      if (tiles > gpu_.multiprocessors && tactic.tile_m >= 64) add_persistent(tactic);
      // Blocks that come one after another, with nothing to overlap their ends, lose to one that stays.
      tactic.residents = tactics_.size() > before ? 2 : 1;
      add_single(tactic, tiles);
    }
  }

  /// A block for each tile, with tactic.residents or more to a multiprocessor.
  void add_single(Tactic tactic, std::int64_t blocks) {
    tactic.loaders = 2;
    // With room for one more than it has on a multiprocessor, the next kernel can start early.
    for (; tactic.residents <= (blocks > gpu_.multiprocessors ? 3 : 2); ++tactic.residents) {
      int longest_batch = 0;
      // Epilogue warps are worth having, unless they take registers that the loads need.
      for (const int epilogue_warps : {4, 0}) {
        tactic.epilogue_warps = epilogue_warps;
        Tactic apart = tactic;
        Tactic overlaid = tactic;
        overlaid.overlay = 1;
        if (!complete(overlaid) || overlaid.run_batch <= 2 * std::exchange(longest_batch, overlaid.run_batch)) continue;
        // Staging of its own saves a barrier, if it takes no stage away.
        const bool keeps_stages = complete(apart) && apart.stages >= std::min(overlaid.stages, 6);
        tactics_.push_back(keeps_stages ? apart : overlaid);
      }
    }
  }

  void add_persistent(Tactic tactic) {
    tactic.persistent = 1;
    for (const int residents : {1, 2}) {
      tactic.residents = residents;
      // Registers go to warps in fours, so a tile that is short of them gives up a loader and an epilogue warp.
      for (const int epilogue_warps : {4, 8}) {
        for (const int loaders : {2, 1}) {
          tactic.loaders = loaders;
          tactic.epilogue_warps = epilogue_warps + loaders - 2;
          if (!complete(tactic)) continue;
          tactics_.push_back(tactic);
          break;
        }
      }
    }
  }

  bool complete(Tactic& tactic) const {
    return fill_run_batch(tactic, problem_) && fill_stages(tactic, problem_, gpu_, kMaxStages);
  }

  const ProductProblem& problem_;
  const Gpu& gpu_;
  std::vector<Tactic> tactics_;
};

std::vector<Tactic> mma_tactics(const ProductProblem& problem, const Gpu& gpu) {
  struct Shape {
    int tile_m, tile_n, warps_m, warps_n, split, row_bytes;
  };
  static constexpr std::array<Shape, 14> kShapes{{{16, 16, 1, 1, 4, 256},
                                                  {16, 32, 1, 1, 4, 256},
                                                  {16, 64, 1, 2, 2, 128},
                                                  {32, 32, 1, 1, 4, 256},
                                                  {32, 32, 2, 2, 1, 64},
                                                  {32, 64, 1, 2, 2, 128},
                                                  {64, 16, 4, 1, 1, 64},
                                                  {64, 32, 2, 1, 2, 128},
                                                  {64, 64, 2, 2, 1, 64},
                                                  {64, 64, 2, 2, 2, 128},
                                                  {128, 32, 4, 1, 1, 64},
                                                  {128, 64, 2, 2, 1, 64},
                                                  {128, 128, 2, 4, 1, 64},
                                                  {128, 128, 2, 2, 1, 64}}};
  // Narrow copies take an address each, and a gathered row takes several registers.
  constexpr int kMostCopies = 16;
  const int most_gathered = problem.rank > 0 ? 8 : kMostCopies;
  std::vector<Tactic> tactics;
  for (const Shape& shape : kShapes) {
    Tactic tactic{.tile_m = shape.tile_m,
                  .tile_n = shape.tile_n,
                  .tile_k = shape.row_bytes / bytes_of(problem.type),
                  .split = shape.split,
                  .warps_m = shape.warps_m,
                  .warps_n = shape.warps_n,
                  .residents = 2};
    const int a_copies = tactic.tile_m * tactic.tile_k / (problem.a.vector * tactic.threads());
    const int b_copies = tactic.tile_n * tactic.tile_k / (problem.b.vector * tactic.threads());
    if (a_copies > most_gathered || b_copies > kMostCopies) continue;
    if (oversized(tactic.tile_m, problem.m, 64) || oversized(tactic.tile_n, problem.n, 32)) continue;
    if (!fill_stages(tactic, problem, gpu, 4) || (tactic.stages == 2 && steps_of(tactic, problem) > 1)) {
      tactic.residents = 1;
      if (!fill_stages(tactic, problem, gpu, 4)) continue;
    }
    if (fill_run_batch(tactic, problem)) tactics.push_back(tactic);
  }
  return tactics;
}

}  // namespace

SharedLayout shared_layout(const Tactic& tactic, const ProductProblem& problem) {
  const int row = tactic.tile_k * bytes_of(problem.type);
  if (tactic.wgmma == 0) {
    return {.total = std::max(tactic.stages * (tactic.tile_m + tactic.tile_n) * row,
                              tactic.split * tactic.tile_m * tactic.tile_n * 4)};
  }
  const auto space = [&](int rows) { return round_up(rows * row, 1024); };
  const auto [patch_rows, patch_columns] = patch_extents(tactic, problem);
  const int stage =
      tactic.patches != 0 ? tactic.stage_taps * space(tactic.tile_n) : space(tactic.tile_m) + space(tactic.tile_n);
  const int operands = tactic.stages * stage + tactic.patches * space(patch_rows * patch_columns);
  const int staging = tactic.half_staging != 0
                          ? round_up(tactic.tile_m, 16) * (tactic.tile_n * 2 + 16)
                          : tactic.split * round_up(ceil_div(tactic.tile_m, tactic.split), 2) * tactic.tile_n * 4;
  // A wgmma reads 64 rows, even past the tile.
  const int read = tactic.patches != 0 ? 0 : operands - stage + round_up(tactic.tile_m, 64) * row;
  SharedLayout layout{.staging_offset = tactic.overlay != 0 ? 0 : operands};
  layout.barrier_offset = std::max({operands, read, layout.staging_offset + staging});
  layout.total = layout.barrier_offset + 8 * (2 * tactic.stages + 2);
  return layout;
}

std::array<int, 2> patch_extents(const Tactic& tactic, const ProductProblem& problem) {
  if (tactic.patches == 0) return {};
  return {tactic.tile_m / kPatchWidth + problem.patch[0].halo, kPatchWidth + problem.patch[1].halo};
}

std::int64_t tiles_down(const Tactic& tactic, const ProductProblem& problem) {
  if (tactic.patches == 0) return ceil_div(problem.m, tactic.tile_m);
  const std::int64_t height = problem.patch[0].output;
  const std::int64_t width = problem.patch[1].output;
  return ceil_div(problem.m * ceil_div(height, tactic.tile_m / kPatchWidth) * ceil_div(width, kPatchWidth),
                  height * width);
}

std::int64_t steps_of(const Tactic& tactic, const ProductProblem& problem) {
  if (tactic.wgmma == 0) return ceil_div(problem.k * problem.taps, tactic.tile_k);
  const auto parts = ceil_div(problem.k, tactic.tile_k);
  if (tactic.patches != 0) return ceil_div(parts, tactic.split) * problem.taps / tactic.stage_taps;
  return ceil_div(parts * problem.taps, tactic.split);
}

std::vector<Tactic> tactics_for(const ProductProblem& problem, const Gpu& gpu) {
  std::vector<Tactic> tactics =
      gpu.has_wgmma && problem.fits_tma ? WgmmaTactics(problem, gpu).list() : mma_tactics(problem, gpu);
  if (problem.fits_thin && problem.m <= 4L * kThinRows && problem.b.early && problem.b.along_k &&
      problem.b.vector == problem.a.vector) {
    tactics.push_back({.thin = 1});
  }
  return tactics;
}

}  // namespace snugrt::cuda
