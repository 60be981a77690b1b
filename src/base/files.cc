#include "base/files.h"

#include <fcntl.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>

#include "base/error.h"
#include "base/mapped_file.h"
#include "base/process.h"

namespace snugrt {
namespace {

[[noreturn]] void fail_to_write(const std::string& path) { fail("cannot write '{}': {}", path, std::strerror(errno)); }

std::string unfinished_name(const std::string& path) {
  std::uint64_t nonce = 0;
  if (getrandom(&nonce, sizeof nonce, 0) < 0) fail_to_write(path);
  return fmt::format("{}.{:016x}.part", path, nonce);
}

/// /tmp is often memory, which would defeat the purpose.
std::string spill_path() {
  const std::string folder = environment_variable("TMPDIR");
  return (folder.empty() ? "/var/tmp" : folder) + "/snugrt-weights";
}

}  // namespace

AtomicFile::AtomicFile(std::string path, bool is_private)
    : path_(std::move(path)),
      unfinished_(unfinished_name(path_)),
      descriptor_(open(unfinished_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, is_private ? 0600 : 0666)) {
  if (descriptor_ < 0) fail_to_write(path_);
  struct stat replaced{};
  if (!is_private && stat(path_.c_str(), &replaced) == 0) fchmod(descriptor_, replaced.st_mode & 0777);
}

AtomicFile::~AtomicFile() {
  close(descriptor_);
  if (!unfinished_.empty()) unlink(unfinished_.c_str());
}

void AtomicFile::write(std::uint64_t offset, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t written = pwrite(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) fail_to_write(path_);
    bytes = bytes.subspan(written);
    offset += written;
  }
}

void AtomicFile::commit(bool durable) {
  if (durable && fdatasync(descriptor_) != 0) fail_to_write(path_);
  if (std::rename(unfinished_.c_str(), path_.c_str()) != 0) fail_to_write(path_);
  unfinished_.clear();
}

Bytes AtomicFile::map() const { return map_file(unfinished_.empty() ? path_ : unfinished_); }

SpillFile::SpillFile() : file_(spill_path(), /*is_private=*/true) {}

void SpillFile::append(std::span<const std::byte> bytes) {
  constexpr std::size_t kAlignment = 256;
  parts_.emplace_back(bytes.empty() ? 0 : end_, bytes.size());
  file_.write(end_, bytes);
  end_ += (bytes.size() + kAlignment - 1) / kAlignment * kAlignment;
}

std::vector<Bytes> SpillFile::finish() && {
  const Bytes whole = file_.map();
  std::vector<Bytes> parts;
  for (const auto& [offset, size] : parts_) parts.push_back(whole.slice(offset, size));
  return parts;
}

void publish_file(const std::string& path, std::span<const std::byte> bytes) {
  std::error_code reported_by_open;
  std::filesystem::create_directories(std::filesystem::path(path).parent_path(), reported_by_open);
  AtomicFile file(path);
  file.write(0, bytes);
  file.commit(/*durable=*/false);
}

}  // namespace snugrt
