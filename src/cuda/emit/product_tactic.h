#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cuda/emit/gpu.h"
#include "cuda/emit/product_problem.h"

namespace snugrt::cuda {

/// One way to run a product. Every tactic of a problem is right at every shape. Flags are 0 or 1; see
/// cuda/kernels/product_wgmma.cuh and product_mma.cuh for what each field does.
struct Tactic {
  int wgmma = 0;
  int thin = 0;  ///< The kernel of product_thin.cuh, which has nothing to choose.
  int tile_m = 0;
  int tile_n = 0;
  int tile_k = 0;
  int stages = 0;
  int split = 1;
  int warps_m = 0;  ///< That multiply. With wgmma, four to a consumer.
  int warps_n = 1;
  int residents = 1;  ///< How many blocks are meant to fit one multiprocessor.
  int run_batch = 4;

  // With wgmma only.
  int cluster_m = 1;
  int cluster_n = 1;
  int epilogue_warps = 0;
  int loaders = 0;
  int persistent = 0;
  int overlay = 0;
  int half_staging = 0;
  int patches = 0;
  int stage_taps = 1;

  int threads() const { return 32 * (warps_m * warps_n * (wgmma != 0 ? 1 : split) + epilogue_warps + loaders); }
  int cluster() const { return wgmma != 0 ? cluster_m * cluster_n * split : 1; }
  /// Whether epilogue warps take the loop of product::Epilogue that has no branches.
  bool streams() const { return persistent != 0 && residents == 1 && patches == 0 && run_batch <= 2; }
  friend bool operator==(const Tactic&, const Tactic&) = default;
};

/// The thin kernel's tile.
inline constexpr int kThinRows = 8;
inline constexpr int kThinColumns = 16;

/// One word, such as "wgmma=1,m=128,n=192,...", and its inverse.
std::string to_string(const Tactic& tactic);
std::optional<Tactic> parse_tactic(std::string_view text);

/// A block's shared memory, in bytes.
struct SharedLayout {
  int staging_offset = 0;
  int barrier_offset = 0;
  int total = 0;
};

SharedLayout shared_layout(const Tactic& tactic, const ProductProblem& problem);

/// The width of a tile that reads patches, in pixels.
inline constexpr int kPatchWidth = 8;
/// The rows and columns of one patch.
std::array<int, 2> patch_extents(const Tactic& tactic, const ProductProblem& problem);

/// How many tiles cover the rows.
std::int64_t tiles_down(const Tactic& tactic, const ProductProblem& problem);
/// How many steps along K one block takes for one tile.
std::int64_t steps_of(const Tactic& tactic, const ProductProblem& problem);

/// The tactics that fit the problem and the GPU and stand a chance. Never empty.
std::vector<Tactic> tactics_for(const ProductProblem& problem, const Gpu& gpu);

}  // namespace snugrt::cuda
