// What must hold of the GPU's product tactics for any problem, on every target. No GPU is needed.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "cuda/emit/product_cost.h"
#include "cuda/emit/product_ladder.h"

namespace snugrt::cuda {
namespace {

ProductProblem random_problem(std::mt19937& random) {
  const auto up_to = [&](int bits) { return static_cast<std::int64_t>(random() % (1U << random() % (bits + 1))) + 1; };
  const auto flip = [&] { return random() % 2 == 0; };
  ProductProblem problem{
      .type = static_cast<Operand>(random() % 5), .groups = up_to(3), .m = up_to(20), .n = up_to(14), .k = up_to(14)};
  const int widest = 16 / bytes_of(problem.type);
  const bool aligned = flip();
  for (OperandAccess* operand : {&problem.a, &problem.b}) {
    *operand = {.vector = aligned ? widest : std::max(widest >> random() % 5, 1), .early = flip()};
  }
  problem.fits_tma = aligned && problem.type != Operand::F32;
  if (problem.type != Operand::E4M3 && flip()) {
    const int taps = 1 + static_cast<int>(random() % 7);
    problem.rank = 2;
    problem.taps = std::int64_t{taps} * taps;
    if (problem.fits_tma) problem.patch.fill({.output = up_to(8), .taps = taps, .halo = 2 * (taps - 1)});
  }
  problem.half_result = bytes_of(problem.type) <= 2 && flip();
  problem.run = 1 << random() % 4;
  problem.loaded_bytes = static_cast<int>(random() % 24);
  problem.column_bytes = static_cast<int>(random() % 24);
  return problem;
}

TEST(Tactics, EveryProblemHasSomeAndAllFitTheTarget) {
  std::mt19937 random(1);  // NOLINT(cert-msc51-cpp)
  for (const char* name : {"sm_80", "sm_86", "sm_90", "sm_90a", "sm_120"}) {
    const Gpu gpu = gpu_named(name);
    for (int i = 0; i < 300; ++i) {
      const ProductProblem problem = random_problem(random);
      const std::vector<Tactic> tactics = tactics_for(problem, gpu);
      ASSERT_FALSE(tactics.empty()) << name << " " << to_string(problem);
      for (const Tactic& tactic : tactics) {
        ASSERT_TRUE(shared_layout(tactic, problem).total * tactic.residents <= gpu.shared_bytes &&
                    tactic.threads() <= 1024 && tactic.cluster() <= 8 &&
                    std::isnormal(estimated_microseconds(problem, tactic, gpu)))
            << name << " " << to_string(problem) << " " << to_string(tactic);
      }
      EXPECT_EQ(parse_tactic(to_string(tactics.back())), tactics.back());
    }
  }
}

TEST(Tactics, AFewCoverAllRowCountsOfALinearLayer) {
  const Gpu gpu = gpu_named("sm_90a");
  ProductProblem problem{.n = 3072,
                         .k = 768,
                         .a = {.vector = 8},
                         .b = {.vector = 8, .early = true},
                         .fits_tma = true,
                         .half_result = true};
  const Tactic usual = ranked_tactics(problem, gpu).front();
  const std::vector<Rung> rungs = ladder(problem, usual, 1 << 16, gpu);
  EXPECT_LE(rungs.size(), 4U);
  for (problem.m = 1; problem.m <= 1 << 16; problem.m *= 2) {
    const auto next = std::ranges::find_if(rungs, [&](const Rung& rung) { return problem.m <= rung.rows; });
    const Tactic& chosen = next == rungs.begin() ? usual : std::prev(next)->tactic;
    EXPECT_LT(estimated_microseconds(problem, chosen, gpu),
              1.5 * estimated_microseconds(problem, ranked_tactics(problem, gpu).front(), gpu))
        << problem.m;
  }
}

}  // namespace
}  // namespace snugrt::cuda
