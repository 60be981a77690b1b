#pragma once

#include <cstdint>
#include <string>

#include "base/hash.h"

namespace snugrt {

struct ProcessMemory {
  std::int64_t resident_bytes = 0;
  std::int64_t private_bytes = 0;  ///< The resident part that no file backs.
};
ProcessMemory process_memory();

struct SystemMemory {
  std::int64_t total_bytes = 0;
  std::int64_t available_bytes = 0;
};
SystemMemory system_memory();

/// Hands the C library's free heap back to the system.
void trim_heap();

/// Empty if the variable is not set.
std::string environment_variable(const char* name);

/// Differs between any two builds of SnugRT whose code differs.
const Digest& build_identity();

}  // namespace snugrt
