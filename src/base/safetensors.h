#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "snugrt/dtype.h"

namespace snugrt {

struct StoredTensor {
  std::string name;
  DType dtype = DType::F32;
  std::vector<std::int64_t> shape;
  Bytes bytes;  ///< In the mapped file.
};

/// The tensors of a safetensors file, of the shards that a .index.json file names, or of a folder with one such
/// checkpoint. It reads only the headers. Throws Error naming the file and the cause.
std::vector<StoredTensor> read_checkpoint(const std::string& path);

}  // namespace snugrt
