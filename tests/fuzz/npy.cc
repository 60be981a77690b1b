// Reads an .npy file. What is accepted must survive being written and read again.

#include "npy.h"

#include <algorithm>

#include "base/error.h"
#include "memory_file.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace snugrt;
  const fuzz::MemoryFile file(data, size);
  Tensor tensor;
  try {
    tensor = cli::read_npy(file.path(), DType::BF16);
  } catch (const Error&) {
    return 0;
  }
  cli::write_npy(file.path(), tensor);
  const Tensor again = cli::read_npy(file.path(), DType::BF16);
  invariant(again.dtype() == tensor.dtype() && again.shape() == tensor.shape() &&
                std::equal(tensor.as<char>(), tensor.as<char>() + tensor.bytes(), again.as<char>()),
            "writing changed the array");
  return 0;
}
