#pragma once

#include <string>

#include "api/build.h"

namespace snugrt::api {

/// `options`, with the file's name if they have none.
CompileOptions named(CompileOptions options, const std::string& path);

Engine open_image(const std::string& path, CompileOptions options);

/// Why the image's program cannot be used on `target`; empty if it can.
std::string why_stale(const engine::Image& image, const std::string& target);

}  // namespace snugrt::api
