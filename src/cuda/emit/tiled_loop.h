#pragma once

#include <span>
#include <string>
#include <vector>

#include "cuda/emit/context.h"

namespace snugrt::cuda {

/// How threads share a loop with no reduction. A thread takes a small tile of points: a run along the last axis, for
/// vector accesses, repeated along one other axis. A transpose then happens in registers, and a stencil shares loads.
struct TiledLoop {
  struct Side {
    int axis;
    std::int64_t tiles;
  };

  int width = 1;  ///< It divides the last extent.
  int cross_axis = -1;
  int cross_width = 1;  ///< It divides that axis's extent.
  /// Adjacent threads take a patch of tiles with about these sides, the last fastest, so that they share cache lines.
  std::vector<Side> patch;
  int tiles_per_thread = 1;
  int threads = 256;
  int min_blocks_per_multiprocessor = 1;
  /// Issue every load before any arithmetic. Otherwise the assembler weighs that against registers.
  bool loads_first = true;
};

/// `extents` is not empty.
engine::Launch emit_tiled_loop(Context& context, std::string entry, std::span<const Argument> arguments,
                               const Shape& extents, const ir::Body& body, const TiledLoop& loop);

/// The largest number up to `limit` that divides `extent`; a power of two, if there is one above 1.
int largest_divisor(const Expr& extent, std::int64_t limit);

}  // namespace snugrt::cuda
