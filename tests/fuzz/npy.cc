// Reads an .npy file. Whatever its order, an array that is accepted must hold just the bytes that follow the header.

#include "npy.h"

#include <algorithm>
#include <cstring>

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
  const std::size_t length_bytes = data[6] == 1 ? 2 : 4;
  std::size_t header_bytes = 0;
  std::memcpy(&header_bytes, data + 8, length_bytes);
  const auto* elements = tensor.as<std::uint8_t>();
  invariant(std::is_permutation(elements, elements + tensor.bytes(), data + 8 + length_bytes + header_bytes),
            "reading changed the array");
  return 0;
}
