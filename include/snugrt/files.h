#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

#include "snugrt/error.h"

namespace snugrt {

/// Writes the pieces end to end, as Engine::save writes: with progress, and so that a file appears whole or not at all.
/// A pipe or a device is simply written to.
SNUGRT_API void replace_file(const std::string& path, std::initializer_list<std::string_view> pieces);

}  // namespace snugrt
