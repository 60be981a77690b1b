#pragma once

#include <cstdint>
#include <string>

#include "base/hash.h"

namespace snugrt {

/// This process's resident set.
std::int64_t resident_bytes();

struct SystemMemory {
  std::int64_t total_bytes = 0;
  std::int64_t available_bytes = 0;
};
SystemMemory system_memory();

/// Hands the C library's free heap back to the system.
void trim_heap();
/// The same, after `threads` threads that allocated much have ended.
void trim_heaps_of_threads(int threads);

/// From this call on, is_forked_child is true in the children that fork makes.
void watch_for_fork();
/// Such a child has none of the parent's threads, and its locks may be held for ever.
bool is_forked_child();

/// Empty if the variable is not set.
std::string environment_variable(const char* name);

/// The same for all builds of one source tree, and for no others.
const Digest& build_identity();

}  // namespace snugrt
