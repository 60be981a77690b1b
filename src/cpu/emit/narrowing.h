#pragma once

#include "ir/body.h"

namespace snugrt::cpu {

/// A quantisation clamps its value before it narrows it, so the narrowing changes nothing, yet it would end a chain.
/// The registers keep their numbers.
ir::Body without_needless_narrowing(ir::Body body);

}  // namespace snugrt::cpu
