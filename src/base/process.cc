#include "base/process.h"

#include <malloc.h>
#include <pthread.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <future>
#include <latch>
#include <memory>
#include <vector>

namespace snugrt {
namespace {

bool forked = false;

/// The number after `label` at the start of a line, such as "VmRSS:   1234 kB"; zero if there is none.
std::int64_t bytes_listed(const char* path, std::string_view label) {
  std::FILE* file = std::fopen(path, "re");
  if (file == nullptr) return 0;
  std::int64_t bytes = 0;
  char line[256];
  while (std::fgets(line, sizeof line, file) != nullptr) {
    const std::string_view text(line);
    if (!text.starts_with(label)) continue;
    bytes = std::strtoll(line + label.size(), nullptr, 10) * (text.ends_with("kB\n") ? 1024 : 1);
  }
  std::fclose(file);
  return bytes;
}

}  // namespace

std::int64_t resident_bytes() { return bytes_listed("/proc/self/status", "VmRSS:"); }

SystemMemory system_memory() {
  SystemMemory memory{bytes_listed("/proc/meminfo", "MemTotal:"), bytes_listed("/proc/meminfo", "MemAvailable:")};
  // A container is killed at its own limit, whatever the machine has left. Cached files do not count towards that.
  if (const std::int64_t limit = bytes_listed("/sys/fs/cgroup/memory.max", ""); limit > 0) {
    const std::int64_t left = limit - bytes_listed("/sys/fs/cgroup/memory.stat", "anon ");
    memory = {std::min(memory.total_bytes, limit), std::min(memory.available_bytes, left)};
  }
  return memory;
}

void trim_heap() { malloc_trim(0); }

// glibc gives each thread an arena, and malloc_trim passes over the free space at the end of those, which reaches 64
// MiB each once the process has freed one large block. So as many threads take the same arenas and pin a block beyond
// it.
void trim_heaps_of_threads(int threads) {
  constexpr std::size_t kBlockBytes = std::size_t{120} << 10;  // A larger one would be mapped on its own.
  constexpr std::size_t kBlocks = (std::size_t{128} << 20) / kBlockBytes;
  using Block = std::unique_ptr<void, void (*)(void*)>;
  std::latch all_have_arenas(threads);
  const auto pin_the_end = [&] {
    std::vector<Block> blocks;
    blocks.reserve(kBlocks);
    all_have_arenas.arrive_and_wait();
    while (blocks.size() < kBlocks) blocks.emplace_back(std::malloc(kBlockBytes), std::free);
    return std::move(blocks.back());
  };
  std::vector<std::future<Block>> pins;
  try {
    while (std::ssize(pins) < threads) pins.push_back(std::async(std::launch::async, pin_the_end));
  } catch (const std::system_error&) {
    all_have_arenas.count_down(threads - std::ssize(pins));
  }
  for (const std::future<Block>& pin : pins) pin.wait();
  trim_heap();
}

void watch_for_fork() {
  [[maybe_unused]] static const int once = pthread_atfork(nullptr, nullptr, [] { forked = true; });
}

bool is_forked_child() { return forked; }

std::string environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

}  // namespace snugrt
