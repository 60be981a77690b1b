#include "files.h"

#include <fmt/core.h>

#include <filesystem>

#include "../common/shown_progress.h"
#include "signals.h"
#include "snugrt/files.h"

namespace snugrt::cli {
namespace {

/// Ctrl-C waits for the next report of progress, and then unwinds, which removes the unfinished file.
void write_interruptibly(const std::function<void()>& write) {
  const HeldSignals held;
  ProgressMeter meter;
  const ProgressScope scope([&](const Progress& progress) {
    held.check();
    meter.show(progress);
  });
  write();
}

}  // namespace

void write_file(const std::string& path, std::initializer_list<std::string_view> pieces) {
  write_interruptibly([&] { replace_file(path, pieces); });
}

Engine open_model(const std::string& path, const CompileOptions& options) {
  const apps::ShownProgress progress;
  return open(path, options);
}

void save_engine(const Engine& engine, const std::string& path, const SaveOptions& options) {
  write_interruptibly([&] { engine.save(path, options); });
}

void check_output(const std::string& model, const std::string& output) {
  std::error_code missing;
  if (std::filesystem::equivalent(model, output, missing)) {
    throw Error(fmt::format("{} is the model itself; choose another file for the output", output));
  }
  const std::filesystem::path folder = std::filesystem::path(output).parent_path();
  if (!folder.empty() && !std::filesystem::is_directory(folder)) {
    throw Error(fmt::format("cannot write '{}': there is no folder '{}'", output, folder.string()));
  }
  if (std::filesystem::is_directory(output)) throw Error(fmt::format("cannot write '{}': it is a folder", output));
}

}  // namespace snugrt::cli
