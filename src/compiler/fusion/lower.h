#pragma once

#include "compiler/constants.h"
#include "compiler/fusion/roles.h"
#include "compiler/fusion/schedule.h"

namespace snugrt::compiler {

/// Fills `schedule` with the fused kernels of a graph and the steps between them.
void lower(const GraphIndex& index, const Hints& hints, const FusionOptions& options, Constants& constants,
           Schedule& schedule);

}  // namespace snugrt::compiler
