#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <span>

#include "engine/image.h"
#include "runtime/executor.h"

namespace snugrt::runtime {

/// Follows recipes, one at a time, on the CPU. Source pages are dropped as soon as they are read, and its own memory
/// (about one tensor) goes back with it. Like the compiler's, that memory is outside every budget.
class Packer {
 public:
  Packer(Device& cpu, std::span<const engine::Weight> weights);

  /// Writes the constant to memory of `device`, and waits for it.
  void pack(const engine::Recipe& recipe, std::byte* to, Device& device);

 private:
  Tensor compute(const engine::Recipe& recipe, std::byte* host_destination);

  const std::span<const engine::Weight> weights_;
  ManagedDevice workshop_;
  std::map<const engine::Program*, std::unique_ptr<Executor>> executors_;
};

}  // namespace snugrt::runtime
