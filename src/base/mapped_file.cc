#include "base/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "base/error.h"

namespace snugrt {
namespace {

/// A model may have a file for each tensor, and a process is usually allowed 1,024 descriptors.
constexpr std::size_t kMostDescriptors = 128;

struct Mapping;

/// Every live mapping, by its end, so that any slice leads back to its file.
struct Registry {
  std::mutex mutex;
  std::map<const std::byte*, const Mapping*> by_end;
};

Registry& registry() {
  static auto* const instance = new Registry;  // Never destroyed: a mapping may outlive main.
  return *instance;
}

struct Mapping : std::enable_shared_from_this<Mapping> {
  std::string path;
  int descriptor = -1;  ///< Closed where many files are mapped; `path` is then absolute.
  struct stat status{};
  std::byte* begin = nullptr;

  Mapping() = default;
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping() {
    if (begin != nullptr) {
      const std::lock_guard lock(registry().mutex);
      registry().by_end.erase(begin + status.st_size);
      munmap(begin, status.st_size);
    }
    if (descriptor >= 0) close(descriptor);
  }
};

/// The caller's hold on `bytes` keeps the answer alive.
const Mapping* mapping_of(std::span<const std::byte> bytes) {
  if (bytes.empty()) return nullptr;
  const std::lock_guard lock(registry().mutex);
  const auto found = registry().by_end.upper_bound(bytes.data());
  return found != registry().by_end.end() && found->second->begin <= bytes.data() ? found->second : nullptr;
}

}  // namespace

Bytes map_file(const std::string& path) {
  // O_NONBLOCK, so that a named pipe is refused below and does not hang here.
  return map_open_file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK), path);
}

Bytes map_open_file(int descriptor, const std::string& path) {
  auto mapping = std::make_shared<Mapping>();
  mapping->path = path;
  mapping->descriptor = descriptor;
  if (mapping->descriptor < 0 || fstat(mapping->descriptor, &mapping->status) != 0) {
    fail("cannot open '{}': {}", path, std::strerror(errno));
  }
  check(S_ISREG(mapping->status.st_mode), "cannot read '{}': it is not a regular file", path);
  const auto size = static_cast<std::size_t>(mapping->status.st_size);
  if (size == 0) return {};

  void* address = mmap(nullptr, size, PROT_READ, MAP_SHARED, mapping->descriptor, 0);
  if (address == MAP_FAILED) fail("cannot map '{}': {}", path, std::strerror(errno));
  mapping->begin = static_cast<std::byte*>(address);
  {
    const std::lock_guard lock(registry().mutex);
    registry().by_end[mapping->begin + size] = mapping.get();
    if (registry().by_end.size() > kMostDescriptors) {
      close(std::exchange(mapping->descriptor, -1));
      mapping->path = std::filesystem::absolute(path);
    }
  }
  return {{mapping->begin, size}, mapping};
}

std::optional<Bytes> share_mapped(std::span<const std::byte> bytes) {
  const Mapping* mapping = mapping_of(bytes);
  return mapping == nullptr ? std::nullopt : std::optional(Bytes(bytes, mapping->shared_from_this()));
}

void release_pages(std::span<const std::byte> bytes) {
  const Mapping* mapping = mapping_of(bytes);
  if (mapping == nullptr) return;
  // A page fault also maps the cached pages around it, up to a huge page's worth.
  constexpr std::size_t kFaultReach = std::size_t{2} << 20;
  const auto offset = static_cast<std::size_t>(bytes.data() - mapping->begin);
  const std::size_t first = (offset - std::min(offset, kFaultReach)) / kFaultReach * kFaultReach;
  const std::size_t last = std::min<std::size_t>(offset + bytes.size() + kFaultReach, mapping->status.st_size);
  madvise(mapping->begin + first, last - first, MADV_DONTNEED);
}

void check_unchanged(std::span<const std::byte> bytes) {
  const Mapping* mapping = mapping_of(bytes);
  if (mapping == nullptr) return;
  const struct stat& then = mapping->status;
  struct stat now{};
  const int failed = mapping->descriptor >= 0 ? fstat(mapping->descriptor, &now) : stat(mapping->path.c_str(), &now);
  // A file that was removed or replaced keeps its contents for the mapping.
  if (failed != 0 || now.st_dev != then.st_dev || now.st_ino != then.st_ino) return;
  check(now.st_size == then.st_size && now.st_mtim.tv_sec == then.st_mtim.tv_sec &&
            now.st_mtim.tv_nsec == then.st_mtim.tv_nsec,
        "'{}' has changed since it was opened; compile or load it again", mapping->path);
}

void for_each_piece(std::span<const std::byte> bytes,
                    const std::function<void(std::span<const std::byte>, std::size_t)>& visit) {
  constexpr std::size_t kPiece = std::size_t{8} << 20;
  for (std::size_t offset = 0; offset < bytes.size(); offset += kPiece) {
    const auto piece = bytes.subspan(offset, std::min(kPiece, bytes.size() - offset));
    visit(piece, offset);
    release_pages(piece);
  }
}

}  // namespace snugrt
