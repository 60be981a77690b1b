#pragma once

#include <functional>
#include <vector>

#include "compiler/kernel.h"

namespace snugrt::compiler {

using engine::BufferId;

/// A kernel, or a step that is not one.
struct Task {
  int kernel = -1;  ///< A position in Schedule::kernels.
  engine::Step step;
  /// The steps of an If's two branches or of a While, which stay empty until the kernels are emitted.
  std::vector<std::vector<Task>> branches;
};

/// A program whose kernels are not yet code. Until bind_arguments, their slots and views name buffers.
struct Schedule {
  engine::Program program;
  std::vector<DType> buffer_types;
  std::vector<Kernel> kernels;  ///< In running order.
  std::vector<Task> tasks;

  BufferId add_buffer(engine::Buffer buffer, DType dtype);
};

/// The body that holds the kernel's stores; null for a Scan or a Sort.
ir::Body* storing_body(Kernel& kernel);
/// The extents of that body's loop variables.
Shape iteration_space(const Kernel& kernel);

/// Visits the slot of each load, store and view, and may change it.
void for_each_slot(Kernel& kernel, const std::function<void(int& slot, bool written)>& visit);

}  // namespace snugrt::compiler
