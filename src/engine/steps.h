#pragma once

#include <functional>
#include <span>

#include "engine/program.h"

namespace snugrt::engine {

/// Visits steps in pre-order, the order that numbers them. `depth` counts the enclosing Ifs and Whiles.
void for_each_step(std::span<const Step> steps, const std::function<void(const Step&, int depth)>& visit,
                   int depth = 0);

/// Visits the buffers whose contents the step itself reads or writes.
void for_each_buffer(const Step& step, const std::function<void(BufferId)>& visit);

}  // namespace snugrt::engine
