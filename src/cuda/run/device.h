#pragma once

#include <memory>
#include <string>

#include "runtime/device.h"

namespace snugrt::cuda {

/// Zero without a usable driver.
int device_count() noexcept;

struct Properties {
  std::string description;
  /// The best target that the GPU runs, unless $SNUGRT_CUDA_TARGET names another ("sm_90" on an H100).
  std::string target;
  int capability = 0;
  int multiprocessors = 0;
  int l2_bytes = 0;
};

/// It creates no context. Throws Error, naming the cause, if the GPU is absent or cannot be used.
Properties properties_of(int ordinal);

std::unique_ptr<runtime::Device> make_device(int ordinal);

/// Gives back the memory, about 260 MiB on an H100, that the context sets aside for stacks; the driver grows it again
/// for a kernel that needs one. The context is shared, so only a program that owns the process should call this.
void release_stack_reserve(int ordinal);

}  // namespace snugrt::cuda
