#include "files.h"

#include <fmt/core.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <memory>

#include "signals.h"
#include "snugrt/progress.h"

namespace snugrt::cli {
namespace {

using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

[[noreturn]] void fail(std::string_view verb, const std::string& path) {
  throw Error(fmt::format("cannot {} {}: {}", verb, path, std::strerror(errno)));
}

}  // namespace

std::string read_file(const std::string& path) {
  const File file(std::fopen(path.c_str(), "rb"), std::fclose);
  if (!file) fail("read", path);
  std::string contents;
  char block[1 << 16];
  while (const std::size_t count = std::fread(block, 1, sizeof block, file.get())) contents.append(block, count);
  if (std::ferror(file.get())) fail("read", path);
  return contents;
}

void write_file(const std::string& path, std::initializer_list<std::string_view> pieces) {
  const HeldSignals held;
  File file(std::fopen(path.c_str(), "wb"), std::fclose);
  if (!file) fail("write", path);
  for (const std::string_view piece : pieces) {
    if (!piece.empty() && std::fwrite(piece.data(), piece.size(), 1, file.get()) != 1) fail("write", path);
  }
  if (std::fclose(file.release()) != 0) fail("write", path);
}

Engine open_model(const std::string& path, const CompileOptions& options) {
  ProgressMeter meter;
  const ProgressScope scope([&](const Progress& progress) { meter.show(progress); });
  return open(path, options);
}

void save_engine(const Engine& engine, const std::string& path, const SaveOptions& options) {
  const HeldSignals held;
  ProgressMeter meter;
  const ProgressScope scope([&](const Progress& progress) {
    held.check();
    meter.show(progress);
  });
  engine.save(path, options);
}

void refuse_to_overwrite(const std::string& model, const std::string& output) {
  std::error_code missing;
  if (std::filesystem::equivalent(model, output, missing)) {
    throw Error(fmt::format("{} is the model itself; choose another file for the output", output));
  }
}

}  // namespace snugrt::cli
