#pragma once

#include "cpu/emit/addressing.h"

namespace snugrt::cpu {

/// Where the reduced variables of a body begin, if it has none.
inline constexpr int kNoInner = 1 << 30;

/// One section, for blocks that hold all of the variables from `first_inner` on. The body's result, if it has one,
/// has a lane for each point of the block.
Bytecode lower_resident(const ir::Body& body, BlockAxes axes, int first_inner, LaunchBuilder& launch);

/// A pass over the inner variables for each stage of reductions; see Bytecode::section_ends. After each, the totals of
/// every `fold` neighbouring columns are folded together.
Bytecode lower_streamed(const ir::Body& body, BlockAxes axes, int first_inner, std::int64_t fold,
                        LaunchBuilder& launch);

}  // namespace snugrt::cpu
