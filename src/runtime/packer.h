#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <mutex>
#include <span>

#include "engine/image.h"
#include "runtime/executor.h"

namespace snugrt::runtime {

/// Follows recipes on the CPU. Source pages are dropped as soon as they are read, and its own memory (about one tensor
/// for each thread that calls it) goes back with it. Like the compiler's, that memory is outside every budget.
class Packer {
 public:
  Packer(Device& cpu, std::span<const engine::Weight> weights);

  /// Writes the constant to memory of `device`, and waits for it.
  void pack(const engine::Recipe& recipe, std::byte* to, Device& device);

  /// How many threads should share the packing of constants of these sizes.
  static int threads_for(std::span<const std::int64_t> sizes);

 private:
  Executor& executor_for(const engine::Recipe& recipe);
  Tensor compute(const engine::Recipe& recipe, std::byte* host_destination);

  const std::span<const engine::Weight> weights_;
  ManagedDevice workshop_;
  std::mutex mutex_;
  std::map<const engine::Program*, std::unique_ptr<Executor>> executors_;
};

}  // namespace snugrt::runtime
