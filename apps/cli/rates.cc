#include "rates.h"

#include <protozero/pbf_writer.hpp>

#include "inputs.h"
#include "timing.h"

namespace snugrt::cli {
namespace {

using protozero::pbf_writer;

// The numbers are those of the fields in onnx.proto.

void add_port(pbf_writer& graph, int field, const char* name, DType dtype, const Extents& shape) {
  pbf_writer port(graph, field);
  port.add_string(1, name);
  pbf_writer type(port, 2);
  pbf_writer tensor(type, 1);
  tensor.add_int32(1, dtype == DType::F16 ? 10 : dtype == DType::BF16 ? 16 : 1);
  pbf_writer extents(tensor, 2);
  for (const std::int64_t extent : shape) pbf_writer(extents, 1).add_int64(1, extent);
}

void add_graph(pbf_writer& model, const char* op, std::initializer_list<const char*> inputs, DType dtype,
               const Extents& shape) {
  pbf_writer graph(model, 7);
  for (const char* input : inputs) add_port(graph, 11, input, dtype, shape);
  add_port(graph, 12, "result", dtype, shape);
  pbf_writer node(graph, 1);
  for (const char* input : inputs) node.add_string(1, input);
  node.add_string(2, "result");
  node.add_string(4, op);
}

double fastest_seconds(const char* op, std::initializer_list<const char*> inputs, DType dtype, const Extents& shape,
                       const CompileOptions& options) {
  std::string onnx;
  pbf_writer model(onnx);
  model.add_int64(1, /*ir_version=*/9);
  pbf_writer(model, 8).add_int64(2, /*opset=*/20);
  add_graph(model, op, inputs, dtype, shape);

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
