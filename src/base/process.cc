#include "base/process.h"

#include <malloc.h>
#include <pthread.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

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

ProcessMemory process_memory() {
  return {bytes_listed("/proc/self/status", "VmRSS:"), bytes_listed("/proc/self/status", "RssAnon:")};
}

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

void watch_for_fork() {
  [[maybe_unused]] static const int once = pthread_atfork(nullptr, nullptr, [] { forked = true; });
}

bool is_forked_child() { return forked; }

std::string environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

}  // namespace snugrt
