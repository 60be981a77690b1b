#pragma once

#include "cpu/emit/launch_builder.h"

// The code for each kind of kernel.
namespace snugrt::cpu {

Code lower(const compiler::LoopKernel& kernel, LaunchBuilder& launch);
Code lower(const compiler::MatMulKernel& kernel, LaunchBuilder& launch);
Code lower(const compiler::ConvKernel& kernel, LaunchBuilder& launch);
Code lower(const compiler::AttentionKernel& kernel, LaunchBuilder& launch);
Code lower(const compiler::ScanKernel& kernel, LaunchBuilder& launch);
Code lower(const compiler::SortKernel& kernel, LaunchBuilder& launch);

}  // namespace snugrt::cpu
