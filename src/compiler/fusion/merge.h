#pragma once

#include "compiler/hints.h"
#include "compiler/kernel.h"

namespace snugrt::compiler {

/// Makes `earlier` do the work of `later`, a loop kernel, as well, if the two can share an iteration space in which
/// whatever `later` loads from `earlier` is at hand in a register. Nothing between them may write what `later` reads.
/// Slots name buffers. This is how epilogues, softmax and norms become single kernels.
bool merge(Kernel& earlier, const Kernel& later, const Hints& hints);

}  // namespace snugrt::compiler
