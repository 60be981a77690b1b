// Runs a model as a filter: the inputs' bytes on standard input, the outputs' on standard output, in the model's order.
// All the inputs have the one shape given:  example_pipe bert.onnx cpu 1 128 < inputs.bin > outputs.bin

#include <snugrt/snugrt.h>

#include <cstdio>
#include <string>

int main(int count, char** words) try {
  if (count < 3) throw snugrt::Error("usage: example_pipe MODEL DEVICE EXTENT...");
  snugrt::Extents shape;
  for (int word = 3; word < count; ++word) shape.push_back(std::stoll(words[word]));

  snugrt::CompileOptions options;
  options.device = words[2];
  options.precision = "fp32";
  const snugrt::Engine engine = snugrt::compile(words[1], options);

  std::vector<snugrt::Tensor> inputs;
  for (const snugrt::PortInfo& port : engine.inputs()) {
    const snugrt::Tensor& input = inputs.emplace_back(snugrt::Tensor::allocate(port.dtype, shape));
    if (std::fread(input.data(), input.bytes(), 1, stdin) != 1) throw snugrt::Error("too few bytes for " + port.name);
  }
  for (const snugrt::Tensor& output : engine.run(inputs)) std::fwrite(output.data(), output.bytes(), 1, stdout);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
