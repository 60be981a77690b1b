#pragma once

#include <memory>

#include "compiler/target.h"

namespace snugrt::cpu {

/// Emits programs for cpu::make_device(). They run on any processor, with any number of threads.
std::unique_ptr<compiler::Target> make_target();

}  // namespace snugrt::cpu
