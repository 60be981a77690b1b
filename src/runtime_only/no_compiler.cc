// Stands in for api/build.cc in the runtime-only library.

#include "api/build.h"
#include "api/load.h"
#include "base/error.h"
#include "snugrt/memory.h"

namespace snugrt::api {

Built build(ir::Graph /*graph*/, const CompileOptions& options) {
  fail("'{}' has to be compiled, but this is the runtime-only library", options.name);
}

Built rebuild_if_stale(engine::Image image, const CompileOptions& options) {
  const std::string cause = why_stale(image, target_of(options.device));
  check(cause.empty(), "'{}' has to be compiled again, as {}, but this is the runtime-only library", options.name,
        cause);
  return {std::move(image)};
}

}  // namespace snugrt::api
