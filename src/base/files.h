#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/bytes.h"

namespace snugrt {

/// A file that appears at its path whole or not at all. Failures throw Error naming the path and the cause.
class AtomicFile {
 public:
  /// It writes through a symbolic link, keeps the permissions of the file that it replaces, and refuses a pipe.
  explicit AtomicFile(const std::string& path);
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

/// Moves bytes out of the process's own memory, into a nameless file under $TMPDIR, else /var/tmp.
class SpillFile {
 public:
  SpillFile();
  SpillFile(const SpillFile&) = delete;
  SpillFile& operator=(const SpillFile&) = delete;
  ~SpillFile();
  void append(std::span<const std::byte> bytes);
  /// What each call of append was given, mapped and 256-byte aligned.
  std::vector<Bytes> finish() &&;

 private:
  std::string path_;  ///< The name that it had, for errors.
  int descriptor_;
  std::vector<std::pair<std::size_t, std::size_t>> parts_;  ///< Offsets and sizes.
  std::size_t end_ = 0;
};

/// An AtomicFile in one call, for caches: it creates missing folders and does not wait for the disk.
void publish_file(const std::string& path, std::span<const std::byte> bytes);

}  // namespace snugrt
