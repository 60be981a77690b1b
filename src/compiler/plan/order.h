#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "compiler/fusion/schedule.h"

namespace snugrt::compiler {

/// Reorders kernels that run one after another, if that clearly lowers the peak of live bytes. Model files come in
/// any order that can run, and some hold every branch's intermediate results at once. `bytes` gives the size of a
/// buffer that only these kernels use, and zero for the others.
void order_for_low_peak(std::span<Kernel> kernels, const std::function<std::int64_t(BufferId)>& bytes);

}  // namespace snugrt::compiler
