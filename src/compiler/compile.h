#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <string>

#include "compiler/target.h"
#include "engine/program.h"
#include "ir/graph.h"

namespace snugrt::compiler {

struct Options {
  Precision precision = Precision::Model;
  /// Values to tune and plan for, by symbol id. The compiler guesses those that are missing.
  std::map<int, std::int64_t> hints;
  /// Off, every node is a kernel of its own.
  bool fuse = true;
  /// Joining weights copies them. That is free unless the engine could have used the caller's tensors in place.
  std::int64_t max_joined_weight_bytes = std::numeric_limits<std::int64_t>::max();
  /// If not empty, the graph after each pass, the kernels and their sources are written here.
  std::string dump_dir;
};

/// Compiles `graph` for `target`, and its recipes for `recipe_target`. It reads no weight's contents.
/// If a bug stops fusion, it warns and compiles unfused, unless SNUGRT_FALLBACK is 0.
engine::Program compile(const ir::Graph& graph, Target& target, Target& recipe_target, const Options& options);

}  // namespace snugrt::compiler
