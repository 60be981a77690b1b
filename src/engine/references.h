#pragma once

#include <cstddef>

#include "engine/program.h"

namespace snugrt::engine {

/// Throws Error unless every buffer, port, symbol and weight that `program` and its recipes name exists, given that
/// the model has `weights` of them. It cannot tell what a kernel does with its buffers.
void check_references(const Program& program, std::size_t weights);

}  // namespace snugrt::engine
