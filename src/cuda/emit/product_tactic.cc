#include "cuda/emit/product_tactic.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <utility>

#include "base/arithmetic.h"

namespace snugrt::cuda {
namespace {

constexpr std::array<std::pair<std::string_view, int Tactic::*>, 19> kFields{{
    {"wgmma", &Tactic::wgmma},
    {"m", &Tactic::tile_m},
    {"n", &Tactic::tile_n},
    {"k", &Tactic::tile_k},
    {"stages", &Tactic::stages},
    {"split", &Tactic::split},
    {"wm", &Tactic::warps_m},
    {"wn", &Tactic::warps_n},
    {"residents", &Tactic::residents},
    {"batch", &Tactic::run_batch},
    {"cm", &Tactic::cluster_m},
    {"cn", &Tactic::cluster_n},
    {"epilogue", &Tactic::epilogue_warps},
    {"loaders", &Tactic::loaders},
    {"persistent", &Tactic::persistent},
    {"overlay", &Tactic::overlay},
    {"half", &Tactic::half_staging},
    {"early", &Tactic::early_launch},
    {"lends", &Tactic::lends_registers},
}};

constexpr int kMaxStages = 16;
constexpr int kSystemSharedBytes = 1024;  // What the driver keeps of each block's share.
/// What a thread needs beside its accumulators.
constexpr int kSpareRegisters = 30;

int shared_limit(const Gpu& gpu, int residents) {
  return (gpu.shared_bytes + kSystemSharedBytes) / residents - kSystemSharedBytes;
}

/// Of one thread that multiplies.
int sum_count(const Tactic& tactic) {
  return std::max(tactic.tile_m, tactic.wgmma * 64) * tactic.tile_n / (32 * tactic.warps_m * tactic.warps_n);
}

/// Whether a smaller tile would cover the extent just as well.
bool oversized(int tile, std::int64_t extent, int smallest) { return tile > smallest && tile >= 2 * extent; }

/// Gives the tactic as many stages as fit and help, and says whether those are enough.
bool fill_stages(Tactic& tactic, const ProductProblem& problem, const Gpu& gpu, int most) {
  const std::int64_t steps = tactic.persistent != 0 ? most : steps_of(tactic, problem);
  tactic.stages = static_cast<int>(std::clamp<std::int64_t>(steps + 1 - tactic.wgmma, 2, most));
  const int fewest = std::min(tactic.stages, tactic.wgmma != 0 ? 3 : 2);
  while (tactic.stages >= fewest && shared_layout(tactic, problem.type).total > shared_limit(gpu, tactic.residents)) {
    --tactic.stages;
  }
  return tactic.stages >= fewest;
}

/// Gives the epilogue as long a batch of loads as the registers allow, and says whether the tactic fits them.
bool fill_run_batch(Tactic& tactic, const ProductProblem& problem) {
  const int sums = sum_count(tactic);
  const Registers registers = registers_of(tactic);
  const int spare = registers.consumer - kSpareRegisters;
  const int a_row = ceil_div(problem.loaded_bytes * problem.run, 4);
  const int columns = ceil_div(std::max(problem.column_bytes, 4) * problem.run, 4);
  // With one tile to a block, consumers hold a batch of loads while they multiply.
  const bool held = tactic.wgmma != 0 && tactic.persistent == 0;
  const auto fits = [&](int batch) {
    return sums + (held ? batch * a_row + columns : 0) <= spare &&
           2 * batch * a_row + columns + 2 * problem.run <= registers.other - kSpareRegisters;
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

    for (const int tile_m : {16, 32, 64, 128, 192, 256}) {
      for (const int tile_n : {16, 32, 48, 64, 96, 128, 160, 192, 256}) {
        if (oversized(tile_m, problem_.m, 64) || oversized(tile_n, problem_.n, 16)) continue;
        if (tile_m < 64 && !problem_.a.along_k) continue;
        tactic.tile_m = tile_m;
        tactic.tile_n = tile_n;
        tactic.warps_m = tile_m == 256 ? 8 : 4 * ceil_div(tile_m, 64);
        add_clusters(tactic);
      }
    }
    return std::move(tactics_);
  }

 private:
  void add_clusters(Tactic tactic) {
    const std::int64_t down = ceil_div<std::int64_t>(problem_.m, tactic.tile_m);
    const std::int64_t across = ceil_div<std::int64_t>(problem_.n, tactic.tile_n);
    const std::int64_t tiles = down * across * problem_.groups;
    const std::int64_t steps = steps_of(tactic, problem_);
    for (const int split : {2, 3, 4, 6, 8}) {
      Tactic divided = tactic;
      divided.split = split;
      if (split <= steps && tiles * split <= 2L * gpu_.multiprocessors) add_single(divided);
    }

    tactic.half_staging = problem_.half_result ? 1 : 0;
    const bool shares = tactic.tile_m * tactic.tile_n >= 128 * 64 && tactic.tile_k * bytes_of(problem_.type) == 128;
    for (const auto& [cluster_m, cluster_n] : {std::pair{1, 1}, {2, 1}, {1, 2}}) {
      if (cluster_m * cluster_n > 1 && (!shares || down < cluster_m || across % cluster_n != 0)) continue;
      tactic.cluster_m = cluster_m;
      tactic.cluster_n = cluster_n;
      add_single(tactic);
      if (tiles > gpu_.multiprocessors && tactic.tile_m >= 64) add_persistent(tactic);
    }
  }

  /// A block for each tile.
  void add_single(Tactic tactic) {
    tactic.loaders = 2;
    for (const int residents : {1, 2, 3}) {
      for (const int epilogue_warps : {0, 4}) {
        tactic.residents = residents;
        tactic.epilogue_warps = epilogue_warps;
        // Staging of its own saves a barrier, if it takes no stage away.
        Tactic apart = tactic;
        Tactic overlaid = tactic;
        overlaid.overlay = 1;
        if (!complete(overlaid)) continue;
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
    // The largest tiles can have a full team for the epilogue only this way.
    tactic.residents = tactic.loaders = tactic.lends_registers = 1;
    tactic.epilogue_warps = 7;
    const Registers registers = registers_of(tactic);
    const bool assembles = tactic.tile_n / 2 + kSpareRegisters <= registers.launch;  // ptxas asks it of each wgmma.
    if (assembles && registers.consumer > registers.launch && registers.other >= 64 && complete(tactic)) {
      tactics_.push_back(tactic);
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

std::string to_string(const ProductProblem& problem) {
  const auto access = [](const OperandAccess& operand) {
    return fmt::format("{}{}{}", operand.along_k ? "k" : "t", operand.vector, operand.constant ? "c" : "");
  };
  return fmt::format(
      "type={},g={},m={},n={},k={},taps={},rank={},a={},b={},flags={:d}{:d}{:d}{:d},epilogue={}/{}/{}/{}/{}",
      static_cast<int>(problem.type), problem.groups, problem.m, problem.n, problem.k, problem.taps, problem.rank,
      access(problem.a), access(problem.b), problem.fits_tma, problem.exact_depth, problem.half_result, problem.alone,
      problem.run, problem.loaded_bytes, problem.stored_bytes, problem.column_bytes, problem.epilogue_effort);
}

std::string to_string(const Tactic& tactic) {
  std::string text;
  for (const auto& [name, field] : kFields) {
    if (tactic.*field != Tactic{}.*field) text += fmt::format("{}{}={}", text.empty() ? "" : ",", name, tactic.*field);
  }
  return text;
}

std::optional<Tactic> parse_tactic(std::string_view text) {
  Tactic tactic;
  for (const auto& [name, field] : kFields) {
    if (!text.starts_with(name) || !text.substr(name.size()).starts_with('=')) continue;
    const char* end = std::from_chars(text.data() + name.size() + 1, text.data() + text.size(), tactic.*field).ptr;
    text.remove_prefix(std::min<std::size_t>(end + 1 - text.data(), text.size()));
  }
  return text.empty() ? std::optional(tactic) : std::nullopt;
}

SharedLayout shared_layout(const Tactic& tactic, Operand type) {
  const int row = tactic.tile_k * bytes_of(type);
  SharedLayout layout;
  if (tactic.wgmma == 0) {
    layout.stage = (tactic.tile_m + tactic.tile_n) * row;
    layout.total = std::max(tactic.stages * layout.stage, tactic.split * tactic.tile_m * tactic.tile_n * 4);
    return layout;
  }
  layout.stage = round_up(tactic.tile_m * row, 1024) + round_up(tactic.tile_n * row, 1024);
  const int staging = tactic.half_staging != 0
                          ? tactic.tile_m * (tactic.tile_n * 2 + 16)
                          : tactic.split * round_up(ceil_div(tactic.tile_m, tactic.split), 2) * tactic.tile_n * 4;
  layout.staging_offset = tactic.overlay != 0 ? 0 : tactic.stages * layout.stage;
  // A wgmma reads 64 rows even of a lower tile.
  const int read = (tactic.stages - 1) * layout.stage + std::max(layout.stage, 64 * row);
  layout.barrier_offset = std::max(read, layout.staging_offset + staging);
  layout.total = layout.barrier_offset + 8 * (2 * tactic.stages + 2);
  return layout;
}

Registers registers_of(const Tactic& tactic) {
  // Each of a multiprocessor's four schedulers has 512 registers a lane, and one warp of each warpgroup.
  const int warps = tactic.threads() / 32;
  const int launch = std::min(512 / ceil_div(warps * tactic.residents, 4) / 8 * 8, 255);
  if (tactic.lends_registers == 0) return {launch, launch, launch};
  const int consumer = round_up(sum_count(tactic) + kSpareRegisters + 8, 8);
  return {launch, consumer, (launch * warps - consumer * tactic.warps_m) / (warps - tactic.warps_m) / 8 * 8};
}

std::int64_t steps_of(const Tactic& tactic, const ProductProblem& problem) {
  if (tactic.wgmma == 0) return ceil_div<std::int64_t>(problem.k * problem.taps, tactic.tile_k);
  return ceil_div<std::int64_t>(ceil_div<std::int64_t>(problem.k, tactic.tile_k) * problem.taps, tactic.split);
}

std::vector<Tactic> tactics_for(const ProductProblem& problem, const Gpu& gpu) {
  return gpu.has_wgmma && problem.fits_tma ? WgmmaTactics(problem, gpu).list() : mma_tactics(problem, gpu);
}

}  // namespace snugrt::cuda
