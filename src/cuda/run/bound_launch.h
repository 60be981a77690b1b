#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "cuda/run/driver.h"
#include "cuda/run/launch_spec.h"

namespace snugrt::cuda {

/// A cubin loaded into the current context.
class Module {
 public:
  explicit Module(const Bytes& cubin);
  ~Module();
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;

  /// The spec's entry, set up for its shared memory and cluster.
  CUfunction function(const LaunchSpec& spec) const;

 private:
  CUcontext context_ = nullptr;
  CUmodule module_ = nullptr;
};

/// A kernel with the values of all its parameters. The spec must outlive it.
class BoundLaunch {
 public:
  /// `buffers` and `values` go with Launch::buffers and Launch::parameters.
  BoundLaunch(const LaunchSpec& spec, CUfunction function, std::span<std::byte* const> buffers,
              std::span<const std::int64_t> values, std::uint32_t* fault_word);
  BoundLaunch(BoundLaunch&&) = default;

  /// The grid has no blocks.
  bool empty() const { return grid_[0] == 0; }
  const LaunchSpec& spec() const { return spec_; }

  /// Has the kernel write two zeroed 64-bit words there: when it started and when it ended, in nanoseconds.
  void report_times(CUdeviceptr times);

  /// With `dependent`, the kernel may start while the one before it still runs (sm_90 and later).
  void launch(CUstream stream, bool dependent) const;
  /// Valid for as long as this object.
  CUDA_KERNEL_NODE_PARAMS node_parameters() const;

 private:
  /// Room for any parameter.
  union Slot {
    CUtensorMap map;
    std::array<std::uint64_t, 3> words;
    std::array<std::uint32_t, 3> halves;
  };

  const LaunchSpec& spec_;
  CUfunction function_;
  std::array<unsigned, 3> grid_{};
  std::vector<Slot> slots_;
  mutable std::vector<void*> addresses_;  ///< Of the slots. The driver's interface lacks a const.
};

/// The launch attribute that gives a kernel its cluster; ignored by the driver if it has none.
CUlaunchAttribute cluster_attribute(const LaunchSpec& spec);

}  // namespace snugrt::cuda
