#pragma once

#include "cpu/run/bytecode.h"

namespace snugrt::cpu {

/// Gives each result a slot, and reuses slots as soon as their values are dead, so that few cache lines are touched.
void assign_storage(Bytecode& code);

}  // namespace snugrt::cpu
