#include "engine/cache.h"

#include <algorithm>
#include <chrono>
#include <filesystem>

#include "base/error.h"
#include "base/process.h"
#include "snugrt/cache.h"
#include "snugrt/memory.h"

namespace snugrt {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t kDefaultLimit = std::int64_t{2} << 30;
constexpr const char* kEngines = "engines";

std::int64_t size_limit() {
  const std::string limit = environment_variable("SNUGRT_CACHE_LIMIT");
  try {
    return limit.empty() ? kDefaultLimit : parse_bytes(limit);
  } catch (const Error& error) {
    fail("SNUGRT_CACHE_LIMIT: {}", error.what());
  }
}

/// A cache folder may be one that holds the user's files too. Ours are named by a digest.
bool is_ours(const fs::path& path) { return path.filename().string().find_first_not_of("0123456789abcdef") == 32; }

/// The most recently used first. Other processes may be removing them meanwhile.
std::vector<CacheEntry> files_in(const std::string& root) {
  std::vector<CacheEntry> entries;
  const auto now = fs::file_time_type::clock::now();
  for (const char* part : {kEngines, "tuning"}) {
    std::error_code error;
    for (fs::recursive_directory_iterator file(fs::path(root) / part, error), end; file != end; file.increment(error)) {
      if (!is_ours(file->path())) continue;
      const auto bytes = static_cast<std::int64_t>(file->file_size(error));
      if (error) continue;
      const std::chrono::duration<double> idle = now - file->last_write_time(error);
      if (!error) entries.push_back({.path = file->path(), .bytes = bytes, .idle_seconds = idle.count()});
    }
  }
  std::sort(entries.begin(), entries.end(), [](auto& a, auto& b) { return a.idle_seconds < b.idle_seconds; });
  return entries;
}

std::optional<engine::Image> read_if_sound(const std::string& path) {
  try {
    return engine::read_image(path);
  } catch (const Error&) {
    return std::nullopt;
  }
}

void add_shape(Hasher& hasher, const std::string& name, const Extents& shape) {
  hasher.add(name).add(std::as_bytes(std::span(shape)));
}

}  // namespace

std::string cache_folder(const std::string& cache_dir) {
  if (!cache_dir.empty()) return cache_dir;
  if (std::string own = environment_variable("SNUGRT_CACHE_DIR"); !own.empty()) return own;
  if (const std::string xdg = environment_variable("XDG_CACHE_HOME"); xdg.starts_with('/')) return xdg + "/snugrt";
  return environment_variable("HOME") + "/.cache/snugrt";
}

std::vector<CacheEntry> list_cache(const std::string& cache_dir) {
  std::vector<CacheEntry> entries = files_in(cache_folder(cache_dir));
  for (CacheEntry& entry : entries) {
    if (const auto image = read_if_sound(entry.path)) {
      entry.model = image->name;
      entry.target = image->target;
    }
  }
  return entries;
}

std::int64_t prune_cache(std::int64_t keep_bytes, const std::string& cache_dir) {
  check(keep_bytes >= 0, "the size to keep cannot be negative");
  std::int64_t freed = 0;
  for (const CacheEntry& entry : files_in(cache_folder(cache_dir))) {
    keep_bytes -= entry.bytes;
    std::error_code ignored;
    if (keep_bytes >= 0 || !fs::remove(entry.path, ignored)) continue;
    freed += entry.bytes;
    fs::remove(fs::path(entry.path).parent_path(), ignored);  // Succeeds only if it is empty.
  }
  return freed;
}

namespace engine {

CacheSlot::CacheSlot(const std::string& cache_dir, const Image& image) : image_(image), root_(cache_folder(cache_dir)) {
  Hasher hasher;
  hasher.add(image.graph.span());
  for (const Weight& weight : image.weights) {
    add_shape(hasher, weight.name, weight.shape);
    hasher.add(static_cast<std::int64_t>(weight.dtype)).add(weight.baked ? *weight.digest : Digest{});
  }
  folder_ = fmt::format("{}/{}/{}", root_, kEngines, hasher.digest().hex());

  const auto& [precision, shapes, fusion] = image.settings;
  hasher.add(image.build).add(image.target).add(precision).add(static_cast<std::int64_t>(fusion));
  for (const auto& [name, shape] : shapes) add_shape(hasher, name, shape);
  key_ = hasher.digest();
  path_ = fmt::format("{}/{}.snug", folder_, key_.hex());
}

std::optional<Image> CacheSlot::find(std::string& miss_reason) const {
  std::error_code ignored;
  std::optional<Image> entry = read_if_sound(path_);
  if (!entry) {
    miss_reason = fs::exists(path_, ignored) ? "the cache entry was damaged" : explain_miss();
    return std::nullopt;
  }
  if (entry->tuning_seconds < image_.tuning_seconds) {
    miss_reason = "this graph was cached with less tuning";
    return std::nullopt;
  }
  fs::last_write_time(path_, fs::file_time_type::clock::now(), ignored);
  return entry;
}

std::string CacheSlot::explain_miss() const {
  std::string reason = "the cache has no entry for this graph";
  std::error_code error;
  for (fs::directory_iterator file(folder_, error), end; file != end; file.increment(error)) {
    const std::optional<Image> other = read_if_sound(file->path());
    if (!other) continue;
    if (other->build != image_.build) {
      reason = "this graph was cached by another build of SnugRT";
      continue;
    }
    if (other->target != image_.target) return fmt::format("this graph was cached for {}", other->target);
    if (other->settings.precision != image_.settings.precision) return "this graph was cached with another precision";
    if (other->settings.shapes != image_.settings.shapes) return "this graph was cached with other shapes to tune for";
    return "this graph was cached with other options";
  }
  return reason;
}

void CacheSlot::store() const {
  const std::int64_t limit = size_limit();
  try {
    std::error_code reported_by_write;
    fs::create_directories(folder_, reported_by_write);
    write_image(path_, image_, /*with_weights=*/false, /*durable=*/false);
  } catch (const Error&) {
    return;
  }
  // Pruning lists the whole cache, so it is done about once for each 64th of the limit that is written.
  if (key_.low % (limit / 64 + 1) < image_.graph.size() + image_.program.size()) prune_cache(limit, root_);
}

}  // namespace engine
}  // namespace snugrt
