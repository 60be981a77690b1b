#pragma once

#include <vector>

#include "ir/body.h"

namespace snugrt::cpu {

/// Padding reaches a kernel as select(the guards hold, a guarded load, a constant). This turns each such Select into a
/// Load whose `number` fills the lanes where a guard fails, so the guards need no lanes. Returns which ones, by Reg.
std::vector<bool> merge_padding(ir::Body& body);

}  // namespace snugrt::cpu
