#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "snugrt/error.h"

namespace snugrt {

struct CacheEntry {
  std::string path;
  std::string model;   ///< The name of the engine that wrote it. Empty if it is damaged, or is not an engine.
  std::string target;  ///< Likewise.
  std::int64_t bytes = 0;
  double idle_seconds = 0;  ///< Since it was last used.
};

/// What a `cache_dir` means: itself or, if empty, $SNUGRT_CACHE_DIR, else snugrt in the XDG cache folder.
SNUGRT_API std::string cache_folder(const std::string& cache_dir = "");

/// The most recently used first.
SNUGRT_API std::vector<CacheEntry> list_cache(const std::string& cache_dir = "");

/// Removes the least recently used entries until at most `keep_bytes` are left. Returns the bytes freed.
SNUGRT_API std::int64_t prune_cache(std::int64_t keep_bytes = 0, const std::string& cache_dir = "");

}  // namespace snugrt
