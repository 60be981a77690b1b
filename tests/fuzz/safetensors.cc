// Reads a safetensors file. Every tensor that is accepted must lie within it.

#include "snugrt/safetensors.h"

#include "base/error.h"
#include "base/mapped_file.h"
#include "memory_file.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace snugrt;
  const fuzz::MemoryFile file(data, size);
  NamedTensors tensors;
  try {
    tensors = read_safetensors(file.path());
  } catch (const Error&) {
    return 0;
  }
  for (const auto& [name, tensor] : tensors) {
    const std::span bytes(tensor.as<const std::byte>(), tensor.bytes());
    invariant(bytes.empty() || share_mapped(bytes), "a tensor lies outside its file");
  }
  return 0;
}
