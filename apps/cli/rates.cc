#include "rates.h"

#include "../common/onnx_message.h"
#include "inputs.h"
#include "timing.h"

namespace snugrt::cli {
namespace {

using namespace apps;

std::string port_message(const char* name, DType dtype, const Extents& shape) {
  // The messages of a value and its type have two fields each, numbered 1 and 2.
  Message extents;
  for (const std::int64_t extent : shape) extents.add(1, Message().add(1, extent).text());
  const std::int64_t element_type = dtype == DType::F16 ? 10 : dtype == DType::BF16 ? 16 : 1;
  const std::string tensor = Message().add(1, element_type).add(2, extents.text()).text();
  return Message().add(1, name).add(2, Message().add(1, tensor).text()).text();
}

std::string one_node_model(const char* op, std::initializer_list<const char*> inputs, DType dtype,
                           const Extents& shape) {
  constexpr std::int64_t kIr = 9;
  constexpr std::int64_t kOpset = 20;
  Message graph;
  Message node;
  for (const char* input : inputs) {
    graph.add(kGraphInput, port_message(input, dtype, shape));
    node.add(kInput, input);
  }
  graph.add(kGraphOutput, port_message("result", dtype, shape));
  graph.add(kNode, node.add(kOutput, "result").add(kOpType, op).text());
  return Message()
      .add(kIrVersion, kIr)
      .add(kOpsetImport, Message().add(2, kOpset).text())
      .add(kGraph, graph.text())
      .text();
}

double fastest_seconds(const char* op, std::initializer_list<const char*> inputs, DType dtype, const Extents& shape,
                       const CompileOptions& options) {
  const std::string onnx = one_node_model(op, inputs, dtype, shape);
  const Engine engine = compile(std::as_bytes(std::span(onnx)), options);
  const std::vector<Tensor> operands = complete_inputs(engine, {}, {}, engine.device());
  const Tensor result = Tensor::allocate(dtype, shape, engine.device());
  double fastest = 1e9;
  for (int run = 0; run < 10; ++run) {
    const Stopwatch watch;
    engine.run(operands, {.outputs = {&result, 1}});
    fastest = std::min(fastest, watch.seconds());
  }
  return fastest;
}

}  // namespace

DType product_type(const Engine& engine) {
  if (engine.precision() == "fp16" || engine.precision() == "fp8") return DType::F16;
  if (engine.precision() == "bf16") return DType::BF16;
  for (const WeightInfo& weight : engine.weights()) {
    if (weight.dtype == DType::F16 || weight.dtype == DType::BF16) return weight.dtype;
  }
  return DType::F32;
}

Rates measure_rates(DType dtype, CompileOptions options) {
  options.name = "rates";
  options.shapes.clear();
  options.dump_dir.clear();
  const std::int64_t side = DeviceId::parse(options.device).is_cpu() ? 1024 : 6144;
  constexpr std::int64_t kElements = 64 << 20;
  const double product = fastest_seconds("MatMul", {"a", "b"}, dtype, {side, side}, options);
  options.precision.clear();
  const double pass = fastest_seconds("Neg", {"a"}, DType::F32, {kElements}, options);
  return {2.0 * side * side * side / product, 2.0 * sizeof(float) * kElements / pass};
}

}  // namespace snugrt::cli
