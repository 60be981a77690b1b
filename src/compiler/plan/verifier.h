#pragma once

#include "engine/program.h"

namespace snugrt::compiler {

/// Throws Error unless, at every shape, no step overwrites scratch that a later step needs. It shares nothing with
/// the planner and ignores the lifetimes that it recorded: it plays the steps, each loop twice, and watches contents.
void verify_plan(const engine::Program& program);

}  // namespace snugrt::compiler
