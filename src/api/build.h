#pragma once

#include <functional>
#include <span>
#include <string>

#include "engine/image.h"
#include "ir/graph.h"
#include "snugrt/engine.h"

namespace snugrt::api {

/// Imports a model again, with these values for its weights.
using Reimport = std::function<ir::Graph(std::span<const engine::Weight> weights)>;

/// What every importer ends with. The weights' bytes are read now, and again by wake, refit and save, which fail if
/// they have changed. Without `reimport`, a refit cannot change a baked weight.
Engine compile_graph(ir::Graph graph, const CompileOptions& options, Reimport reimport = nullptr);

/// An image with its program, and how that was come by.
struct Built {
  engine::Image image;
  std::string miss_reason;  ///< Empty if nothing was compiled.
};

/// Takes the program from the cache, or compiles and caches it. All the compiler's state has gone when it returns.
Built build(ir::Graph graph, const CompileOptions& options);

/// Keeps the image's program if this build made it for the same target; else builds from its graph.
Built rebuild_if_stale(engine::Image image, const CompileOptions& options);

}  // namespace snugrt::api
