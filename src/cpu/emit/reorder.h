#pragma once

#include <optional>

#include "compiler/kernel.h"

// Changes to the loops of a kernel that give it better blocks.
namespace snugrt::cpu {

/// A kernel whose last outer axis runs over groups and their members at once.
struct Regrouped {
  compiler::LoopKernel kernel;
  /// If the members were reduced over, that many neighbouring totals are still to be folded together. Otherwise 1.
  std::int64_t fold = 1;
};

/// Group norms split the channels in two axes, and so leave rows too short for vectors. This joins them again, if the
/// large tensors are contiguous across both. What belongs to a group is then gathered once, and kept.
std::optional<Regrouped> join_groups(const compiler::LoopKernel& kernel);

/// Where whole rows are picked by an index that is costly to work out, as in an image's resizing, this moves an axis
/// that the index ignores to just outside the columns. With one row to a block, the index then stays good for many
/// blocks, and the rows need no copy.
std::optional<compiler::LoopKernel> reuse_row_indices(const compiler::LoopKernel& kernel, int row);

}  // namespace snugrt::cpu
