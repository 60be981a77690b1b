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

}  // namespace snugrt::cuda
