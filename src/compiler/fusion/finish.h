#pragma once

#include "compiler/fusion/schedule.h"
#include "compiler/hints.h"

namespace snugrt::compiler {

/// Drops the stores that merging left unread, simplifies loops, lets results overwrite operands that die with them,
/// and turns each kernel's buffers into arguments.
void finish_kernels(Schedule& schedule, const Hints& hints);

}  // namespace snugrt::compiler
