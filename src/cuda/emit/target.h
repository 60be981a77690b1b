#pragma once

#include <memory>

#include "compiler/target.h"
#include "cuda/emit/gpu.h"

namespace snugrt::cuda {

std::unique_ptr<compiler::Target> make_target(Gpu gpu);

}  // namespace snugrt::cuda
