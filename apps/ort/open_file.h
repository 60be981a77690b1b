#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace snugrt::ort {

/// A file that goes by its descriptor. All such files share one folder, so a model among them can name the others as
/// its external data.
class OpenFile {
 public:
  /// A new, empty one under $TMPDIR. It has no other name, so a process that is killed leaves nothing.
  OpenFile();
  explicit OpenFile(const std::filesystem::path& existing);
  ~OpenFile();
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;

  std::string name() const { return std::to_string(descriptor_); }
  std::string path() const { return "/proc/self/fd/" + name(); }

  void write(std::size_t offset, std::string_view bytes) const;
  void resize(std::size_t bytes) const;

 private:
  int descriptor_;
};

}  // namespace snugrt::ort
