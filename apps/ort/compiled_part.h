#pragma once

#include "host.h"
#include "options.h"
#include "snugrt/engine.h"

namespace snugrt::ort {

/// What runs a fused node.
class CompiledPart : public OrtNodeComputeInfo {
 public:
  CompiledPart(Ort::ConstGraph graph, Ort::ConstNode fused_node, const ProviderOptions& options);

  const Engine& engine() const { return engine_; }

 private:
  void run(Ort::KernelContext context) const;

  Engine engine_;
  std::optional<void*> stream_;
};

}  // namespace snugrt::ort
