#pragma once

#include "engine/program.h"

namespace snugrt::compiler {

/// Throws Error unless, at every shape, no step overwrites scratch that a later step needs. It shares nothing with
/// the planner: it plays the steps, each loop twice, and checks the recorded order and lifetimes against what it sees.
void verify_plan(const engine::Program& program);

}  // namespace snugrt::compiler
