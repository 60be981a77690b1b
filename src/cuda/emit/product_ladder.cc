#include "cuda/emit/product_ladder.h"

#include <algorithm>
#include <bit>

#include "cuda/emit/product_cost.h"

namespace snugrt::cuda {
namespace {

struct Stop {
  ProductProblem problem;
  std::vector<Tactic> ranked;
};

}  // namespace

std::vector<Rung> ladder(ProductProblem problem, const Tactic& usual, std::int64_t end, const Gpu& gpu) {
  // Each rung is one more kernel to compile and to hold. Models with large weights have few distinct products.
  const double tolerance = has_cold_weights(problem, gpu) ? 1.12 : 1.4;
  const std::int64_t hint = problem.m;
  const bool up = end > hint;
  std::vector<Stop> stops;
  const auto power = static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(up ? hint : hint - 1)));
  for (problem.m = up ? 2 * power : power; up ? problem.m <= end : problem.m >= end;
       problem.m = up ? problem.m * 2 : problem.m / 2) {
    stops.push_back({problem, ranked_tactics(problem, gpu)});
  }

  // The first stop, from `from`, at which the tactic is too slow.
  const auto reach = [&](const Tactic& tactic, auto from) {
    return std::find_if(from, stops.end(), [&](const Stop& stop) {
      return estimated_microseconds(stop.problem, tactic, gpu) >
             tolerance * estimated_microseconds(stop.problem, stop.ranked.front(), gpu);
    });
  };
  std::vector<Rung> rungs;
  for (auto stop = reach(usual, stops.begin()); stop != stops.end(); stop = reach(rungs.back().tactic, stop)) {
    // Of those that last longest, the one that is best in the middle of its stretch.
    const auto farthest = std::ranges::max(stop->ranked, {}, [&](const Tactic& tactic) { return reach(tactic, stop); });
    const auto last = reach(farthest, stop);
    const std::vector<Tactic>& middle = (stop + (last - stop) / 2)->ranked;
    const auto best = std::ranges::find_if(middle, [&](const Tactic& tactic) { return reach(tactic, stop) == last; });
    const std::int64_t rows = up ? std::max(stop->problem.m / 2, hint) : stop->problem.m;
    rungs.push_back({rows, best != middle.end() ? *best : farthest});
  }
  return rungs;
}

}  // namespace snugrt::cuda
