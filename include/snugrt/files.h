#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

#include "snugrt/error.h"
#include "snugrt/tensor.h"

namespace snugrt {

/// A file's bytes, as a read-only tensor on the CPU. A regular file is mapped, and a pipe is read to its end.
SNUGRT_API Tensor read_file(const std::string& path);

/// Writes the pieces end to end, as Engine::save writes: with progress, and so that a file appears whole or not at all.
/// A pipe or a device is simply written to.
SNUGRT_API void replace_file(const std::string& path, std::initializer_list<std::string_view> pieces);

}  // namespace snugrt
