#include "provider.h"

#include <fmt/core.h>

#include <algorithm>
#include <memory>

#include "compiled_part.h"
#include "gpu_blocks.h"
#include "partition.h"
#include "snugrt/memory.h"

namespace snugrt::ort {
namespace {

/// ONNX Runtime files a provider's options among the session's, under the provider's name in lower case.
std::map<std::string, std::string> provider_entries(const OrtSessionOptions& session) {
  constexpr std::string_view kPrefix = "ep.snugrtexecutionprovider.";
  OrtKeyValuePairs* all = nullptr;
  Ort::ThrowOnError(Ort::GetApi().GetSessionOptionsConfigEntries(&session, &all));
  std::map<std::string, std::string> entries;
  for (const auto& [key, value] : Ort::KeyValuePairs(all).GetKeyValuePairs()) {
    if (key.starts_with(kPrefix)) entries[key.substr(kPrefix.size())] = value;
  }
  return entries;
}

}  // namespace

Provider::Provider(DeviceId device, const OrtSessionOptions& session, const OrtLogger& logger)
    : OrtEp{ORT_API_VERSION}, options_(parse_options(provider_entries(session), device)), logger_(&logger) {
  for (const auto& [name, reason] : options_.needless) {
    log(fmt::format("{} is not needed: {}", name, reason));
  }
  if (options_.budget) set_budget(options_.budget, device.name());

  GetName = [](const OrtEp*) noexcept -> const char* { return kProviderName; };
  GetCapability = [](OrtEp* self, const OrtGraph* graph, OrtEpGraphSupportInfo* support) noexcept {
    return status_of([&] { static_cast<Provider*>(self)->claim(Ort::ConstGraph(graph), support); });
  };
  Compile = [](OrtEp* self, const OrtGraph** graphs, const OrtNode** fused_nodes, std::size_t count,
               OrtNodeComputeInfo** results, OrtNode**) noexcept {
    return status_of([&] { static_cast<Provider*>(self)->compile_parts(graphs, fused_nodes, {results, count}); });
  };
  ReleaseNodeComputeInfos = [](OrtEp*, OrtNodeComputeInfo** parts, std::size_t count) noexcept {
    for (OrtNodeComputeInfo* part : std::span(parts, count)) delete static_cast<CompiledPart*>(part);
  };
  OnRunStart = [](OrtEp* base, const OrtRunOptions*) noexcept {
    auto* self = static_cast<Provider*>(base);
    return status_of([&] {
      // ONNX Runtime frees its copy of the weights only after the last part is compiled, and the heap would keep it.
      std::call_once(self->first_run_, trim, "cpu");
      if (self->is_one_gpu_engine_) GpuBlocks::of_process().begin_run();
    });
  };
  OnRunEnd = [](OrtEp* self, const OrtRunOptions*, bool) noexcept {
    return status_of([&] {
      if (static_cast<Provider*>(self)->is_one_gpu_engine_) GpuBlocks::of_process().end_run();
    });
  };
}

Provider::~Provider() { GpuBlocks::of_process().drop_spares(); }

void Provider::claim(Ort::ConstGraph graph, OrtEpGraphSupportInfo* support) {
  // The bodies of If and Loop are offered before their nodes. They are compiled with those, or not at all.
  if (graph.GetParentNode()) return;
  std::vector<Nodes> groups;
  try {
    groups = choose_groups(graph);
  } catch (const std::exception&) {
    // ONNX Runtime would only log it and run the model itself. Claiming a node lets Compile stop the session.
    if (graph.GetNodes().empty()) throw;
    failure_ = std::current_exception();
    groups = {{graph.GetNodes().front()}};
  }
  is_one_gpu_engine_ =
      options_.compile.device != "cpu" && groups.size() == 1 && groups[0].size() == graph.GetNodes().size();
  const OrtNodeFusionOptions fusion{.ort_version_supported = ORT_API_VERSION, .drop_constant_initializers = true};
  for (const Nodes& group : groups) {
    const std::vector<const OrtNode*> nodes(group.begin(), group.end());
    Ort::ThrowOnError(Ort::GetEpApi().EpGraphSupportInfo_AddNodesToFuse(support, nodes.data(), nodes.size(), &fusion));
  }
}

std::vector<Nodes> Provider::choose_groups(Ort::ConstGraph graph) const {
  const Values inputs = graph.GetInputs();
  for (const auto& hint : options_.compile.shapes) {
    if (std::ranges::none_of(inputs, [&](Ort::ConstValueInfo input) { return input.GetName() == hint.first; })) {
      throw Error(fmt::format("a shape is given for '{}', but the model has no such input", hint.first));
    }
  }
  const auto explain = [&](Ort::ConstNode node, std::string_view reason) {
    log(fmt::format("{} '{}' is left to ONNX Runtime: {}", node.GetOperatorType(), node.GetName(), reason));
  };
  return supported_groups(graph, explain);
}

void Provider::compile_parts(const OrtGraph** graphs, const OrtNode** fused_nodes,
                             std::span<OrtNodeComputeInfo*> results) const {
  if (failure_) std::rethrow_exception(failure_);
  std::vector<std::unique_ptr<CompiledPart>> parts(results.size());
  for (std::size_t i = 0; i < parts.size(); ++i) {
    parts[i] = std::make_unique<CompiledPart>(Ort::ConstGraph(graphs[i]), Ort::ConstNode(fused_nodes[i]), options_);
    const std::string miss = parts[i]->engine().cache_miss_reason();
    log(fmt::format("part {} of {} {}", i + 1, parts.size(),
                    miss.empty() ? "came from the cache" : "was compiled: " + miss));
  }
  std::ranges::transform(parts, results.begin(), [](auto& part) { return part.release(); });
}

void Provider::log(const std::string& message) const {
  ORT_CXX_LOG_NOEXCEPT(logger_, ORT_LOGGING_LEVEL_INFO, message.c_str());
}

}  // namespace snugrt::ort
