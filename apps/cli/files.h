#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

#include "snugrt/engine.h"

namespace snugrt::cli {

std::string read_file(const std::string& path);

/// Writes the pieces one after another. Ctrl-C waits for the last.
void write_file(const std::string& path, std::initializer_list<std::string_view> pieces);

/// As `open` and `Engine::save`, showing progress. Ctrl-C stops either at once, and leaves no file behind.
Engine open_model(const std::string& path, const CompileOptions& options);
void save_engine(const Engine& engine, const std::string& path, const SaveOptions& options = {});

/// Throws if `output` is the file `model`, under any name.
void refuse_to_overwrite(const std::string& model, const std::string& output);

}  // namespace snugrt::cli
