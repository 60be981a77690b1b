#include "cuda/emit/product_cost.h"

#include <algorithm>
#include <cmath>
#include <initializer_list>
#include <utility>

#include "base/arithmetic.h"

namespace snugrt::cuda {
namespace {

// Of the GPU on which the model was fitted.
constexpr double kCyclesPerMicrosecond = 1750;
constexpr double kMultiprocessors = 132;

/// The time of activities that overlap imperfectly: their sum at power 1, and the longest as the power grows.
double overlapped(double power, std::initializer_list<double> times) {
  double sum = 0;
  for (const double time : times) sum += std::pow(time, power);
  return std::pow(sum, 1 / power);
}

double count(std::int64_t extent, int tile) { return static_cast<double>(ceil_div(extent, tile)); }

/// A cluster lies within one group of multiprocessors, so large ones leave some unused. Most groups have 16 or more,
/// and which do not differs from chip to chip.
int usable_multiprocessors(const Tactic& tactic, const Gpu& gpu) {
  if (tactic.cluster() <= 2) return gpu.multiprocessors;
  const auto used = [&](int group) { return group * tactic.residents / tactic.cluster() * tactic.cluster(); };
  return ((gpu.multiprocessors / 16 - 1) * used(16) + used(10)) / tactic.residents;
}

/// One tactic on one problem. Times are in cycles.
class Estimate {
 public:
  Estimate(const ProductProblem& problem, const Tactic& tactic, const Gpu& gpu, const CostConstants& constants)
      : problem_(problem),
        tactic_(tactic),
        gpu_(gpu),
        c_(constants),
        row_(tactic.tile_k * bytes_of(problem.type)),
        steps_(static_cast<double>(steps_of(tactic, problem))),
        rows_(static_cast<double>(std::min<std::int64_t>(problem.m, tactic.tile_m))),
        blocks_(static_cast<double>(problem.groups) * count(tiles_down(tactic, problem), tactic.cluster_m) *
                count(problem.n, tactic.tile_n * tactic.cluster_n) * tactic.cluster()) {
    const double work = static_cast<double>(problem.m) * static_cast<double>(problem.weight_bytes());
    heat_ = tactic.wgmma * work / (work + 2e10);
    const double mean = blocks_ / usable_multiprocessors(tactic, gpu);
    turns_ =
        std::max(1.0, mean + std::min(std::lerp(c_.rounding, c_.hot_rounding, heat_), 1.0) * (std::ceil(mean) - mean));
    together_ = std::min<double>(turns_, tactic.residents);
  }

  double total() const {
    // The next kernel's blocks can start, and fetch their weights, only beside this one's.
    const bool leaves_room = tactic_.residents > std::ceil(turns_) && tactic_.persistent == 0;
    const double exposed = problem_.alone ? c_.lone_exposed_start : c_.exposed_start;
    const double start = (problem_.alone ? c_.lone_launch : c_.launch) + (leaves_room ? 0 : exposed) +
                         (tactic_.cluster() > 1 ? c_.cluster_launch + c_.cluster_block * tactic_.cluster() : 0);
    const bool starts_early = problem_.b.early && (leaves_room || problem_.alone);
    const double early = starts_early ? std::min(tactic_.stages / steps_, 1.0) * together_ / turns_ : 0;
    const double gain = std::min(problem_.alone ? c_.lone_early_weights : c_.early_weights, 1.0);
    const double loop = steps_ * step(1 - gain * early);
    const int workers = tactic_.threads() / 32 - tactic_.loaders;
    const double tail = handover() + epilogue(workers) * (tactic_.epilogue_warps == 0 ? c_.unprepared : 1);

    double work = 0;
    if (tactic_.persistent != 0) {
      // A streaming epilogue's arithmetic costs nothing until it outlasts the tensor cores.
      const double beside = epilogue(tactic_.epilogue_warps, !tactic_.streams()) / together_;
      const double tile = std::max(overlapped(c_.tile_overlap, {loop + handover(), beside}),
                                   epilogue(tactic_.epilogue_warps) / together_);
      work = (turns_ - 1) * (tile + c_.epilogue_drag * epilogue(workers)) + loop + tail;
    } else {
      const double power = 1 + c_.resident_overlap * (together_ - 1);
      work = (turns_ - 1) * overlapped(power, {loop, (tail + c_.block_start) / together_}) + loop + tail;
    }
    return start + overlapped(c_.memory_overlap,
                              {work, std::max(memory() - (starts_early && cold_ ? c_.cold_head_start : 0), 0.0)});
  }

 private:
  /// One step of one block, when only the share `late` of its weights has yet to come.
  double step(double late) const {
    const auto [patch_rows, patch_columns] = patch_extents(tactic_, problem_);
    const double taps = tactic_.stage_taps;
    const double a_rows =
        tactic_.patches != 0 ? patch_rows * patch_columns * taps / static_cast<double>(problem_.taps) : rows_;
    const double b_rows = tactic_.tile_n * taps * late;
    const double fetched_a = a_rows / tactic_.cluster_n;
    const double fetched_b = b_rows / tactic_.cluster_m;
    const double gathered = problem_.rank > 0 && tactic_.patches == 0 ? fetched_a : 0;
    // TMA is slow over a row that ends inside its box.
    const double ragged = tactic_.wgmma != 0 && problem_.k % tactic_.tile_k != 0
                              ? (fetched_a + fetched_b) * c_.ragged_per_row / count(problem_.k, tactic_.tile_k)
                              : 0;
    const double issue = (fetched_a + fetched_b) * c_.load_per_row + gathered * c_.pixel_per_row + copies() + ragged;
    const double arrival = (a_rows + b_rows) * row_ / c_.load_rate;
    // Neighbouring blocks want the same weights at the same time, and their requests merge on the way to L2.
    const double merged = tiles_down(tactic_, problem_) == 1 ? 1
                          : tactic_.cluster_m > 1            ? c_.multicast_share
                          : tactic_.split > 1                ? c_.split_share
                                                             : c_.neighbour_share;
    const double from_l2 =
        (fetched_a + b_rows * merged) * row_ * std::min(blocks_ / gpu_.multiprocessors, 1.0) * kMultiprocessors;
    const double power = (count(tactic_.tile_m, 64) * taps * c_.hot_slab + (a_rows + b_rows) * c_.hot_arrival +
                          (fetched_a + fetched_b) * c_.hot_fetch) *
                         row_ / 128;
    const bool refills = steps_ > tactic_.stages || tactic_.persistent != 0;
    const double latency = refills ? (cold_ ? c_.cold_latency : c_.latency) / (tactic_.stages - 1) : 0;
    return overlapped(c_.overlap,
                      {math() * taps, issue, arrival, from_l2 / c_.l2_rate, std::max(latency, c_.step) / together_}) +
           c_.load_drag * arrival + c_.l2_drag * from_l2 / c_.l2_rate + heat_ * power +
           (tactic_.cluster_m * tactic_.cluster_n > 1 ? c_.multicast_step : 0);
  }

  double math() const {
    if (tactic_.wgmma != 0) {
      const double one = std::max(tactic_.tile_n / 2.0, c_.math_base + c_.math_per_column * tactic_.tile_n);
      const double each = std::lerp(c_.math, c_.hot_math, heat_) * one + c_.math_start +
                          (tactic_.tile_m > 16 * tactic_.warps_m ? c_.second_slab : 0);
      return each * count(tactic_.tile_m, 64) * row_ / 32 + (tactic_.warps_m == 4 ? c_.lone_consumer : 0);
    }
    // Multiply-adds a cycle. Each warp also reads its rows and columns of the stage, at 128 bytes a cycle.
    const int tensor_rate = (gpu_.capability == 80 || gpu_.capability == 90 ? 2048 : 1024) / bytes_of(problem_.type);
    const double rate = problem_.type == Operand::F32 ? 90 : tensor_rate;
    const double reads = (tactic_.tile_m * tactic_.warps_n + tactic_.tile_n * tactic_.warps_m) * row_ / 128;
    return overlapped(2, {tactic_.tile_m * tactic_.tile_n * tactic_.tile_k / rate, reads});
  }

  /// Issuing cp.async, at about two cycles for each of a warp's.
  double copies() const {
    if (tactic_.wgmma != 0) return 0;
    return (tactic_.tile_m * 1.0 / problem_.a.vector + tactic_.tile_n * 1.0 / problem_.b.vector) * tactic_.tile_k / 16;
  }

  /// From the accumulators to the staging.
  double handover() const {
    const double bytes = rows_ * tactic_.tile_n * (tactic_.half_staging != 0 ? 2 : 4);
    if (tactic_.wgmma == 0 || tactic_.split == 1) return c_.drain + bytes / c_.staging_rate;
    return c_.drain + c_.exchange_latency + bytes * (tactic_.split - 1) / tactic_.split / c_.exchange_rate +
           (tactic_.overlay != 0 ? c_.overlay_latency : 0);
  }

  double epilogue(int warps, bool with_arithmetic = true) const {
    const double results = rows_ * tactic_.tile_n / (tactic_.wgmma != 0 ? tactic_.split : 1);
    const double effort =
        c_.epilogue_base * 8 / problem_.run + (with_arithmetic ? c_.epilogue_effort * problem_.epilogue_effort : 0);
    const double issue = results * effort / 128 * (1 + c_.epilogue_warps / warps);
    const double traffic = results * (problem_.loaded_bytes + problem_.stored_bytes) / c_.epilogue_rate;
    const double batches = std::ceil(results / (32.0 * warps * problem_.run * tactic_.run_batch));
    return overlapped(c_.epilogue_overlap,
                      {issue, traffic, problem_.loaded_bytes > 0 ? (batches - 1) * c_.batch_latency : 0});
  }

  /// Each operand and result once: from L2 if it fits there.
  double memory() const {
    const auto bytes = [&](std::int64_t a, std::int64_t b, int each) {
      return static_cast<double>(problem_.groups) * static_cast<double>(a) * static_cast<double>(b) * each;
    };
    const auto weights = static_cast<double>(problem_.weight_bytes());
    const double rest = bytes(problem_.m, problem_.k, bytes_of(problem_.type)) +
                        bytes(problem_.m, problem_.n, problem_.loaded_bytes + problem_.stored_bytes);
    return weights / (cold_ ? c_.cold_rate : c_.cached_rate) +
           rest / (2 * rest < static_cast<double>(gpu_.l2_bytes) ? c_.cached_rate : c_.memory_rate);
  }

  const ProductProblem& problem_;
  const Tactic& tactic_;
  const Gpu& gpu_;
  const CostConstants& c_;
  double row_;  ///< A stage's bytes along K.
  double steps_;
  double rows_;
  double blocks_;        ///< Or tiles, if blocks are persistent.
  double turns_ = 1;     ///< How many of them the busiest multiprocessor gets.
  double together_ = 1;  ///< How many it runs at once.
  /// Towards 1 for work so long that the power limit sets the clock, and moving data costs time even when it overlaps.
  double heat_ = 0;
  bool cold_ = has_cold_weights(problem_, gpu_);
};

double thin_cycles(const ProductProblem& problem, const Gpu& gpu, const CostConstants& c) {
  const double blocks = count(problem.m, kThinRows) * count(problem.n, kThinColumns);
  const auto row = static_cast<double>(problem.k * bytes_of(problem.type));
  const double rows = kThinColumns + static_cast<double>(std::min<std::int64_t>(problem.m, kThinRows));
  const double work = std::ceil(blocks / gpu.multiprocessors) * rows * row / c.thin_rate;
  const double memory = static_cast<double>(problem.weight_bytes()) / c.thin_cold_rate - c.cold_head_start;
  return c.thin_launch + overlapped(c.overlap, {work, has_cold_weights(problem, gpu) ? std::max(memory, 0.0) : 0});
}

}  // namespace

bool has_cold_weights(const ProductProblem& problem, const Gpu& gpu) {
  return problem.weight_bytes() > gpu.l2_bytes / 8;
}

int concurrent_clusters(const Tactic& tactic, const Gpu& gpu) {
  return usable_multiprocessors(tactic, gpu) / tactic.cluster() * tactic.residents;
}

double estimated_microseconds(const ProductProblem& problem, const Tactic& tactic, const Gpu& gpu,
                              const CostConstants& constants) {
  const double cycles =
      tactic.thin != 0 ? thin_cycles(problem, gpu, constants) : Estimate(problem, tactic, gpu, constants).total();
  return cycles / kCyclesPerMicrosecond;
}

std::vector<Tactic> ranked_tactics(const ProductProblem& problem, const Gpu& gpu) {
  std::vector<Tactic> tactics = tactics_for(problem, gpu);
  std::vector<std::pair<double, std::size_t>> order;
  order.reserve(tactics.size());
  for (const Tactic& tactic : tactics) order.emplace_back(estimated_microseconds(problem, tactic, gpu), order.size());
  std::ranges::sort(order);
  std::vector<Tactic> ranked;
  ranked.reserve(order.size());
  for (const auto& [time, position] : order) ranked.push_back(tactics[position]);
  return ranked;
}

}  // namespace snugrt::cuda
