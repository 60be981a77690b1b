#pragma once

#include "compiler/hints.h"
#include "engine/program.h"

namespace snugrt::compiler {

/// Which buffers any step or port names, by id.
std::vector<bool> used_buffers(const engine::Program& program);
/// Removes the others and renumbers the rest.
void drop_unused_buffers(engine::Program& program);

/// Brackets each buffer whose size depends on data with Allocate and Release steps.
void manage_dynamic_buffers(engine::Program& program, const Hints& hints);

/// Finds how long each Scratch buffer lives, and which lie below which. The order is chosen at the hinted shapes and
/// is safe at all.
void plan_scratch(engine::Program& program, const Hints& hints);

}  // namespace snugrt::compiler
