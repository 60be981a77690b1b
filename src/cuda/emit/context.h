#pragma once

#include <algorithm>
#include <map>
#include <vector>

#include "compiler/target.h"
#include "cuda/emit/gpu.h"
#include "cuda/emit/modules.h"

namespace snugrt::cuda {

using compiler::Argument;
using compiler::Kernel;
using compiler::View;
using sym::Expr;
using sym::Shape;
using Steps = std::vector<engine::Step>;

/// What every emitter works with. The launches that emitters return name modules by their number in `modules`; the
/// Target compiles those that the final steps use, so a candidate that is dropped costs nothing.
struct Context {
  const Gpu& gpu;
  compiler::Emission& emission;
  Modules& modules;
  /// The size of each constant that a launch names, from which the Target plans prefetches into L2.
  std::map<engine::BufferId, Expr> constant_bytes;

  /// An extent at the shapes to tune for, and at least 1.
  std::int64_t extent(const Expr& e) const { return std::max<std::int64_t>(emission.hinted(e), 1); }
};

}  // namespace snugrt::cuda
