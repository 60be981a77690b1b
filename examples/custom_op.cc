// Defines two ONNX operators, one from built-in operators and one from a function of its own, then runs a model that
// uses them on a vector: example_custom_op MODEL DEVICE NUMBER...
//
// Compiled as CUDA (nvcc -x cu -std=c++20), the second also has a kernel for the GPU.

#include <snugrt/snugrt.h>

#include <algorithm>
#include <cstdio>
#include <string>

namespace {

using snugrt::OpBuilder;

/// x + sin(frequency * x)^2 / frequency
OpBuilder::Values snake(OpBuilder& op) {
  const OpBuilder::Value x = op.inputs().at(0);
  const OpBuilder::Value frequency = op.scalar(op.dtype(x), op.real("frequency", 1));
  const OpBuilder::Value wave = op.call("Sin", {op.call("Mul", {x, frequency})});
  return {op.call("Add", {x, op.call("Div", {op.call("Mul", {wave, wave}), frequency})})};
}

void running_maximum_kernel(std::string_view /*attributes*/, std::span<const snugrt::HostTensor> inputs,
                            std::span<const snugrt::HostTensor> outputs) {
  const float* x = inputs[0].as<float>();
  float* y = outputs[0].as<float>();
  for (std::int64_t i = 0; i < inputs[0].shape[0]; ++i) y[i] = i == 0 ? x[0] : std::max(y[i - 1], x[i]);
}

#ifdef __CUDACC__
__global__ void running_maximum_on_gpu(const float* x, float* y, std::int64_t count) {
  for (std::int64_t i = threadIdx.x; i < count; i += blockDim.x) {
    float largest = x[i];
    for (std::int64_t earlier = 0; earlier < i; ++earlier) largest = fmaxf(largest, x[earlier]);
    y[i] = largest;
  }
}

void launch_running_maximum(std::string_view /*attributes*/, std::span<const snugrt::HostTensor> inputs,
                            std::span<const snugrt::HostTensor> outputs, void* stream) {
  std::fputs("launching the CUDA kernel\n", stderr);
  running_maximum_on_gpu<<<1, 256, 0, static_cast<cudaStream_t>(stream)>>>(inputs[0].as<float>(),
                                                                           outputs[0].as<float>(), inputs[0].shape[0]);
}
#endif

OpBuilder::Values running_maximum(OpBuilder& op) {
  const OpBuilder::Value x = op.inputs().at(0);
  if (op.dtype(x) != snugrt::DType::F32 || op.rank(x) != 1) throw snugrt::Error("the input must be a float32 vector");
  return op.call_host("example.running_maximum", {x}, {{snugrt::DType::F32, op.call("Shape", {x})}}, "");
}

}  // namespace

int main(int count, char** arguments) try {
  if (count < 3) throw snugrt::Error("usage: example_custom_op MODEL DEVICE NUMBER...");
  snugrt::register_op("example", "Snake", snake);
  snugrt::register_op("example", "RunningMaximum", running_maximum);
  snugrt::register_host_function("example.running_maximum", running_maximum_kernel);
#ifdef __CUDACC__
  snugrt::register_gpu_function("example.running_maximum", launch_running_maximum);
#endif

  snugrt::CompileOptions options;
  options.device = arguments[2];
  const snugrt::Engine engine = snugrt::compile(arguments[1], options);

  std::vector<float> x;
  for (int i = 3; i < count; ++i) x.push_back(std::stof(arguments[i]));
  const snugrt::Tensor y = engine.run({{"x", {x.data(), snugrt::DType::F32, {count - 3}}}}).get("y").to({});
  for (std::int64_t i = 0; i < y.elements(); ++i) std::printf("%.7g\n", y.as<float>()[i]);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
