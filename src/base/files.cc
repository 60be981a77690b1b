#include "base/files.h"

#include <fcntl.h>
#include <sys/random.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>

#include "base/error.h"

namespace snugrt {
namespace {

[[noreturn]] void fail_to_write(const std::string& path) { fail("cannot write '{}': {}", path, std::strerror(errno)); }

std::string unfinished_name(const std::string& path) {
  std::uint64_t nonce = 0;
  if (getrandom(&nonce, sizeof nonce, 0) < 0) fail_to_write(path);
  return fmt::format("{}.{:016x}{}", path, nonce, AtomicFile::kUnfinishedSuffix);
}

}  // namespace

AtomicFile::AtomicFile(std::string path)
    : path_(std::move(path)),
      unfinished_(unfinished_name(path_)),
      descriptor_(open(unfinished_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) fail_to_write(path_);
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

void publish_file(const std::string& path, std::span<const std::byte> bytes) {
  std::error_code reported_by_open;
  std::filesystem::create_directories(std::filesystem::path(path).parent_path(), reported_by_open);
  AtomicFile file(path);
  file.write(0, bytes);
  file.commit(/*durable=*/false);
}

}  // namespace snugrt
