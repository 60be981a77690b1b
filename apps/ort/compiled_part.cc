#include "compiled_part.h"

#include <algorithm>

#include "../common/shown_progress.h"
#include "gpu_blocks.h"
#include "model_file.h"

namespace snugrt::ort {
namespace {

Engine compile_part(Ort::ConstGraph graph, Ort::ConstNode fused_node, CompileOptions options) {
  const Part part{graph.GetNodes(), fused_node.GetInputs(), fused_node.GetOutputs()};
  std::erase_if(options.shapes, [&](const auto& hint) {
    return std::ranges::none_of(part.inputs, [&](Ort::ConstValueInfo input) { return input.GetName() == hint.first; });
  });
  options.name = std::filesystem::path(graph.GetModelPath()).filename();
  if (options.name.empty()) options.name = "model";
  const apps::ShownProgress progress;
  return compile(ModelFile(graph, part, ModelFile::Weights::Real).path(), options);
}

}  // namespace

CompiledPart::CompiledPart(Ort::ConstGraph graph, Ort::ConstNode fused_node, const ProviderOptions& options)
    : OrtNodeComputeInfo{ORT_API_VERSION},
      engine_(compile_part(graph, fused_node, options.compile)),
      stream_(options.stream) {
  CreateState = [](OrtNodeComputeInfo*, OrtNodeComputeContext*, void** state) -> OrtStatus* {
    *state = nullptr;
    return nullptr;
  };
  ReleaseState = [](OrtNodeComputeInfo*, void*) {};
  Compute = [](OrtNodeComputeInfo* self, void*, OrtKernelContext* context) {
    return status_of([&] { static_cast<CompiledPart*>(self)->run(Ort::KernelContext(context)); });
  };
}

void CompiledPart::run(Ort::KernelContext context) const {
  std::vector<Tensor> inputs;
  inputs.reserve(engine_.inputs().size());
  for (const PortInfo& port : engine_.inputs()) {
    const Ort::ConstValue input = context.GetInput(inputs.size());
    inputs.push_back(view_of(input, port.dtype, input.GetTensorTypeAndShapeInfo().GetShape()));
  }
  GpuBlocks& blocks = GpuBlocks::of_process();
  const auto from_host = engine_.device().is_cpu() ? std::nullopt : blocks.replace_inputs(inputs);
  const auto allocate = [&](std::size_t output, DType dtype, const Extents& shape, DeviceId) {
    const Tensor tensor = view_of(context.GetOutput(output, shape), dtype, shape);
    return from_host ? blocks.place_output(tensor, *from_host) : tensor;
  };
  engine_.run(inputs, {.stream = stream_, .allocate_output = allocate});
  // ONNX Runtime knows nothing of the stream, and may read or reuse any of these tensors next.
  if (stream_) engine_.synchronize();
}

}  // namespace snugrt::ort
