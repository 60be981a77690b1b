#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

namespace snugrt {

/// A file that appears at its path whole or not at all. Failures throw Error naming the path and the cause.
class AtomicFile {
 public:
  /// Until commit, the contents lie in a file beside `path` whose name ends in this.
  static constexpr const char* kUnfinishedSuffix = ".part";

  explicit AtomicFile(std::string path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  /// Gaps read as zeros.
  void write(std::uint64_t offset, std::span<const std::byte> bytes);
  /// Replaces whatever was at the path. `durable` waits for the disk first, so that a power cut cannot spoil both.
  void commit(bool durable);

 private:
  std::string path_;
  std::string unfinished_;
  int descriptor_;
};

/// An AtomicFile in one call, for caches: it creates missing folders and does not wait for the disk.
void publish_file(const std::string& path, std::span<const std::byte> bytes);

}  // namespace snugrt
