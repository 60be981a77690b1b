#pragma once

#include <string>

#include "snugrt/tensor.h"

namespace snugrt {

/// The tensors of a safetensors file, of the shards that a .index.json file names, or of a folder with one such
/// checkpoint. They are mapped, read-only and of any alignment. Engine::refit reads them in place.
SNUGRT_API NamedTensors read_safetensors(const std::string& path);

}  // namespace snugrt
