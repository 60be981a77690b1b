#pragma once

#include <memory>

#include "compiler/target.h"
#include "cuda/emit/gpu.h"
#include "cuda/emit/tuner.h"

namespace snugrt::cuda {

std::unique_ptr<compiler::Target> make_target(Gpu gpu, Tuning tuning = {});

}  // namespace snugrt::cuda
