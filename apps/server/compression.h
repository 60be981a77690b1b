#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace snugrt::server {

/// Undoes a Content-Encoding. Throws Failure, as may `on_growth`, which hears each size that the result reaches.
std::string decompress(std::string_view body, std::string_view encoding,
                       const std::function<void(std::size_t)>& on_growth);

}  // namespace snugrt::server
