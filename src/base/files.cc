#include "base/files.h"

#include <fcntl.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/mapped_file.h"
#include "base/process.h"
#include "snugrt/files.h"
#include "snugrt/progress.h"

namespace snugrt {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail_to_write(const std::string& path) { fail("cannot write '{}': {}", path, std::strerror(errno)); }

std::string unfinished_name(const std::string& path) {
  std::uint64_t nonce = 0;
  if (getrandom(&nonce, sizeof nonce, 0) < 0) fail_to_write(path);
  return fmt::format("{}.{:016x}.part", path, nonce);
}

std::string file_to_replace(const std::string& path) {
  std::error_code missing;
  check(!fs::is_directory(path, missing), "cannot write '{}': it is a folder", path);
  // The rename would put a plain file in the place of a device or a pipe.
  check(!fs::is_other(path, missing), "cannot write '{}': it is not a regular file", path);
  return fs::is_symlink(path, missing) && fs::exists(path, missing) ? fs::canonical(path).string() : path;
}

/// /tmp is often memory, which would defeat the purpose.
std::string spill_folder() {
  const std::string folder = environment_variable("TMPDIR");
  return folder.empty() ? "/var/tmp" : folder;
}

void write_at(int descriptor, const std::string& path, std::uint64_t offset, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t written = pwrite(descriptor, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) fail_to_write(path);
    bytes = bytes.subspan(written);
    offset += written;
  }
}

}  // namespace

AtomicFile::AtomicFile(const std::string& path)
    : path_(file_to_replace(path)),
      unfinished_(unfinished_name(path_)),
      descriptor_(open(unfinished_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) fail_to_write(path_);
  struct stat replaced{};
  if (stat(path_.c_str(), &replaced) == 0) fchmod(descriptor_, replaced.st_mode & 0777);
}

AtomicFile::~AtomicFile() {
  close(descriptor_);
  if (!unfinished_.empty()) unlink(unfinished_.c_str());
}

void AtomicFile::write(std::uint64_t offset, std::span<const std::byte> bytes) {
  write_at(descriptor_, path_, offset, bytes);
}

void AtomicFile::commit(bool durable) {
  if (durable && fdatasync(descriptor_) != 0) fail_to_write(path_);
  if (std::rename(unfinished_.c_str(), path_.c_str()) != 0) fail_to_write(path_);
  unfinished_.clear();
}

SpillFile::SpillFile()
    : path_(spill_folder() + "/snugrt-weights-XXXXXX"), descriptor_(mkostemp(path_.data(), O_CLOEXEC)) {
  if (descriptor_ < 0) fail_to_write(path_);
  unlink(path_.c_str());  // At once, so that a process that is killed leaves nothing.
}

SpillFile::~SpillFile() { close(descriptor_); }

void SpillFile::append(std::span<const std::byte> bytes) {
  constexpr std::size_t kAlignment = 256;
  parts_.emplace_back(bytes.empty() ? 0 : end_, bytes.size());
  write_at(descriptor_, path_, end_, bytes);
  end_ += round_up(bytes.size(), kAlignment);
}

std::vector<Bytes> SpillFile::finish() && {
  const Bytes whole = map_open_file(fcntl(descriptor_, F_DUPFD_CLOEXEC, 0), path_);
  std::vector<Bytes> parts;
  for (const auto& [offset, size] : parts_) parts.push_back(whole.slice(offset, size));
  return parts;
}

void publish_file(const std::string& path, std::span<const std::byte> bytes) {
  std::error_code reported_by_open;
  fs::create_directories(fs::path(path).parent_path(), reported_by_open);
  AtomicFile file(path);
  file.write(0, bytes);
  file.commit(/*durable=*/false);
}

void replace_file(const std::string& path, std::initializer_list<std::string_view> pieces) {
  if (std::error_code missing; fs::is_other(path, missing)) {
    std::ofstream pipe(path, std::ios::binary);
    for (const std::string_view piece : pieces) pipe << piece;
    if (!pipe.flush()) fail_to_write(path);
    return;
  }
  AtomicFile file(path);
  std::size_t start = 0;
  for (const std::string_view piece : pieces) {
    for_each_piece(std::as_bytes(std::span(piece)), [&](std::span<const std::byte> part, std::size_t offset) {
      ProgressScope::report("writing");
      file.write(start + offset, part);
    });
    start += piece.size();
  }
  file.commit(/*durable=*/false);
}

}  // namespace snugrt
