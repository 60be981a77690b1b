#pragma once

#include <cstdint>
#include <vector>

#include "compiler/graph_index.h"
#include "compiler/hints.h"

namespace snugrt::compiler {

/// How a value comes to be at run time.
enum class Role : std::uint8_t {
  Unused,  ///< Only recipes need it.
  Folded,  ///< A constant buffer.
  Inline,  ///< Computed where it is loaded.
  Stored,  ///< Written by a kernel or a step. Merging kernels may still remove the store.
};

struct FusionOptions {
  bool fuse = true;
  /// Off for recipes, which are the programs that do the folding.
  bool fold_constants = true;
};

/// The role of each value, by id.
std::vector<Role> assign_roles(const GraphIndex& index, const Hints& hints, const FusionOptions& options);

}  // namespace snugrt::compiler
