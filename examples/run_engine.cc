// Runs a saved engine on inputs of zeros, with the runtime-only library:  example_run_engine model.snug
// Extents that vary are taken as 1.

#include <snugrt/snugrt.h>

#include <algorithm>
#include <cstring>
#include <iostream>

int main(int count, char** words) try {
  if (count != 2) throw snugrt::Error("usage: example_run_engine ENGINE");
  const snugrt::Engine engine = snugrt::load(words[1]);

  snugrt::NamedTensors inputs;
  for (snugrt::PortInfo port : engine.inputs()) {
    std::ranges::replace(port.shape, -1, 1);
    const snugrt::Tensor input = snugrt::Tensor::allocate(port.dtype, port.shape);
    std::memset(input.data(), 0, input.bytes());
    inputs.emplace_back(port.name, input);
  }
  for (const auto& [name, output] : engine.run(inputs)) {
    std::cout << name << ": " << output.elements() << " of " << snugrt::name_of(output.dtype());
    if (output.dtype() == snugrt::DType::F32 && output.elements() > 0) std::cout << ", first " << *output.as<float>();
    std::cout << '\n';
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
