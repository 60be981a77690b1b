#include "files.h"

#include <fmt/core.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <memory>

#include "shown_progress.h"
#include "signals.h"
#include "snugrt/files.h"

namespace snugrt::cli {
namespace {

using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

[[noreturn]] void fail_to_read(const std::string& path) {
  throw Error(fmt::format("cannot read {}: {}", path, std::strerror(errno)));
}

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

std::string read_file(const std::string& path) {
  const File file(std::fopen(path.c_str(), "rb"), std::fclose);
  if (!file) fail_to_read(path);
  std::string contents;
  if (std::filesystem::is_regular_file(path)) contents.reserve(std::filesystem::file_size(path));
  char block[1 << 16];
  while (const std::size_t count = std::fread(block, 1, sizeof block, file.get())) contents.append(block, count);
  if (std::ferror(file.get())) fail_to_read(path);
  return contents;
}

void write_file(const std::string& path, std::initializer_list<std::string_view> pieces) {
  write_interruptibly([&] { replace_file(path, pieces); });
}

Engine open_model(const std::string& path, const CompileOptions& options) {
  const ShownProgress progress;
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
