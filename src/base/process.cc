#include "base/process.h"

#include <link.h>
#include <malloc.h>
#include <pthread.h>

#include <cstdio>
#include <cstdlib>

namespace snugrt {
namespace {

bool forked = false;

/// The value of a line such as "VmRSS:   1234 kB" in a file under /proc, or zero.
std::int64_t bytes_listed(const char* path, std::string_view label) {
  std::FILE* file = std::fopen(path, "re");
  if (file == nullptr) return 0;
  std::int64_t kibibytes = 0;
  char line[256];
  while (std::fgets(line, sizeof line, file) != nullptr) {
    if (std::string_view(line).starts_with(label)) kibibytes = std::strtoll(line + label.size(), nullptr, 10);
  }
  std::fclose(file);
  return kibibytes * 1024;
}

/// If `object` holds this very function, stores the hash of its notes, among which is the linker's build ID.
int hash_own_notes(dl_phdr_info* object, std::size_t /*size*/, void* result) {
  const auto self = reinterpret_cast<std::uintptr_t>(&hash_own_notes) - object->dlpi_addr;
  bool own = false;
  Hasher notes;
  for (const auto& segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
    own |= segment.p_type == PT_LOAD && self - segment.p_vaddr < segment.p_memsz;
    if (segment.p_type == PT_NOTE) {
      notes.add(std::span(reinterpret_cast<const std::byte*>(object->dlpi_addr + segment.p_vaddr), segment.p_memsz));
    }
  }
  if (own) *static_cast<Digest*>(result) = notes.digest();
  return own ? 1 : 0;
}

}  // namespace

ProcessMemory process_memory() {
  return {bytes_listed("/proc/self/status", "VmRSS:"), bytes_listed("/proc/self/status", "RssAnon:")};
}

SystemMemory system_memory() {
  return {bytes_listed("/proc/meminfo", "MemTotal:"), bytes_listed("/proc/meminfo", "MemAvailable:")};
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

const Digest& build_identity() {
  static const Digest identity = [] {
    Digest found;
    dl_iterate_phdr(hash_own_notes, &found);
    return found;
  }();
  return identity;
}

}  // namespace snugrt
