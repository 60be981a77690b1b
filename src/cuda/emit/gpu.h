#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace snugrt::cuda {

/// What code is generated for.
struct Gpu {
  std::string name;  ///< As Target::name().
  int capability = 0;
  int multiprocessors = 0;
  int shared_bytes = 0;  ///< The most that one block may use.
  int threads_per_multiprocessor = 0;
  std::int64_t l2_bytes = 0;
  bool has_wgmma = false;  ///< With it come TMA, clusters and setmaxnreg.
  int ordinal = -1;        ///< The device that kernels can be timed on, if there is one.

  bool has_dependent_launch() const { return capability >= 90; }
  /// NVRTC's name for the instruction set.
  std::string architecture() const;
};

/// The typical GPU of a target such as "sm_86" or "sm_90a". "sm_90" is Hopper held to what the smallest GPUs offer,
/// mma.sync and 99 KiB of shared memory, so that one machine can test both paths. Throws Error for an unknown name.
Gpu gpu_named(std::string_view name);
/// One of this machine's GPUs.
Gpu gpu_at(int ordinal);

}  // namespace snugrt::cuda
