#pragma once

#include "cpu/emit/launch_builder.h"

namespace snugrt::cpu {

/// Splits the epilogue of a MatMul or Conv into the head that microkernels apply, and bytecode for the rest.
EpilogueCode lower_epilogue(const ir::Body& body, LaunchBuilder& launch);

}  // namespace snugrt::cpu
