#pragma once

#include "cpu/run/code.h"
#include "engine/program.h"

namespace snugrt::cpu {

/// Throws Error unless all that `code` refers to exists, and each instruction's operands have the lanes that it reads.
/// Addresses depend on the run, so kernels check those themselves; see memory.h.
void verify(const Code& code, const engine::Launch& launch);

}  // namespace snugrt::cpu
