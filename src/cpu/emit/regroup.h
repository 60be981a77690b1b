#pragma once

#include <optional>

#include "compiler/kernel.h"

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

}  // namespace snugrt::cpu
