#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

namespace snugrt::cli {

std::string read_file(const std::string& path);

/// Writes the pieces one after another.
void write_file(const std::string& path, std::initializer_list<std::string_view> pieces);

/// Throws if `output` is the file `model`, under any name.
void refuse_to_overwrite(const std::string& model, const std::string& output);

}  // namespace snugrt::cli
