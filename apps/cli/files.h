#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

#include "snugrt/engine.h"

namespace snugrt::cli {

// These show progress. Ctrl-C stops each at once, and leaves no unfinished file.
void write_file(const std::string& path, std::initializer_list<std::string_view> pieces);
Engine open_model(const std::string& path, const CompileOptions& options);
void save_engine(const Engine& engine, const std::string& path, const SaveOptions& options = {});

/// Throws if `output` is the file `model` under any name, or plainly cannot be written: better found before a long
/// build than after it.
void check_output(const std::string& model, const std::string& output);

}  // namespace snugrt::cli
