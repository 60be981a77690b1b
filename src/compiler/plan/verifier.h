#pragma once

#include "engine/program.h"

namespace snugrt::compiler {

/// Throws Error unless, at every shape, no step overwrites scratch that a later step needs. It shares nothing with
/// the planner: it checks the recorded lifetimes against the steps, and the order against the lifetimes.
void verify_plan(const engine::Program& program);

}  // namespace snugrt::compiler
