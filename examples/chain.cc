// Runs models back to back, each on the last one's outputs, and prints what the device then holds. However many there
// are, they need only the scratch of the largest:  example_chain cuda 4096 part0.onnx part1.onnx ...

#include <snugrt/snugrt.h>

#include <cstring>
#include <iostream>
#include <string>

int main(int count, char** words) try {
  if (count < 4) throw snugrt::Error("usage: example_chain DEVICE BATCH MODEL...");
  snugrt::CompileOptions options;
  options.device = words[1];
  std::vector<snugrt::Engine> engines;
  for (int word = 3; word < count; ++word) engines.push_back(snugrt::open(words[word], options));

  std::vector<snugrt::Tensor> tensors;
  for (snugrt::PortInfo port : engines.front().inputs()) {
    port.shape.at(0) = std::stoll(words[2]);
    const snugrt::Tensor zeros = snugrt::Tensor::allocate(port.dtype, port.shape);
    std::memset(zeros.data(), 0, zeros.bytes());
    tensors.push_back(zeros.to(engines.front().device()));
  }
  for (const snugrt::Engine& engine : engines) tensors = engine.run(tensors);

  for (const snugrt::MemoryRow& row : snugrt::memory_report(options.device).rows) {
    std::cout << row.bytes << '\t' << row.purpose << '\t' << row.owner << '\n';
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
