#include "open_file.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "snugrt/error.h"

namespace snugrt::ort {
namespace {

/// Not /tmp by default, which is often memory.
std::string temporary_folder() {
  const char* chosen = std::getenv("TMPDIR");
  return chosen != nullptr && *chosen != 0 ? chosen : "/var/tmp";
}

[[noreturn]] void fail_to_write() {
  const char* cause = std::strerror(errno);
  throw Error(fmt::format("cannot write into '{}': {}; set TMPDIR to another folder", temporary_folder(), cause));
}

}  // namespace

OpenFile::OpenFile() {
  std::string path = temporary_folder() + "/snugrt-part-XXXXXX";
  descriptor_ = mkostemp(path.data(), O_CLOEXEC);
  if (descriptor_ < 0) fail_to_write();
  unlink(path.c_str());
}

OpenFile::OpenFile(const std::filesystem::path& existing) : descriptor_(open(existing.c_str(), O_RDONLY | O_CLOEXEC)) {
  if (descriptor_ < 0) throw Error(fmt::format("cannot open '{}': {}", existing.string(), std::strerror(errno)));
}

OpenFile::~OpenFile() { close(descriptor_); }

void OpenFile::write(std::size_t offset, std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t written = pwrite(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (written < 0) fail_to_write();
    bytes.remove_prefix(written);
    offset += written;
  }
}

void OpenFile::resize(std::size_t bytes) const {
  if (ftruncate(descriptor_, static_cast<off_t>(bytes)) != 0) fail_to_write();
}

}  // namespace snugrt::ort
