#pragma once

#include <optional>
#include <string>

#include "engine/image.h"

namespace snugrt::engine {

/// Where the cache keeps the program of one image: a weight-stripped engine file, named by all that the program follows
/// from. Entries appear by rename and are checked when read, so processes need no lock, and trouble with the folder
/// only makes a miss.
class CacheSlot {
 public:
  /// `image` needs all but its program. Its baked weights are sealed.
  CacheSlot(const std::string& cache_dir, const Image& image);

  /// The entry, if it was tuned for at least as long as the image asks; else none and the reason.
  std::optional<Image> find(std::string& miss_reason) const;
  /// Stores the image's program, and keeps the cache near its size limit.
  void store() const;

 private:
  std::string explain_miss() const;

  const Image& image_;
  std::string root_;
  std::string folder_;  ///< One for each graph.
  Digest key_;
  std::string path_;
};

}  // namespace snugrt::engine
