#pragma once

#include <mutex>
#include <span>

#include "host.h"
#include "options.h"

namespace snugrt::ort {

/// One session's provider: it claims parts of the graph, and compiles each into an engine.
class Provider : public OrtEp {
 public:
  Provider(DeviceId device, const OrtSessionOptions& session, const OrtLogger& logger);
  Provider(const Provider&) = delete;
  Provider& operator=(const Provider&) = delete;
  ~Provider();

 private:
  void claim(Ort::ConstGraph graph, OrtEpGraphSupportInfo* support);
  std::vector<Nodes> choose_groups(Ort::ConstGraph graph) const;
  void compile_parts(const OrtGraph** graphs, const OrtNode** fused_nodes,
                     std::span<OrtNodeComputeInfo*> results) const;
  void log(const std::string& message) const;

  ProviderOptions options_;
  Ort::Logger logger_;
  std::exception_ptr failure_;
  bool is_one_gpu_engine_ = false;  ///< The whole model is.
  std::once_flag first_run_;
};

}  // namespace snugrt::ort
