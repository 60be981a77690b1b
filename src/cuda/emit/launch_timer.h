#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

#include "cuda/emit/modules.h"
#include "cuda/run/bound_launch.h"
#include "engine/program.h"

namespace snugrt::cuda {

/// One compiled launch, outside any engine, on memory that the caller chose. It works in the current context.
class LaunchTimer {
 public:
  /// `addresses` has each buffer that the launch names, and `values` go with its parameters.
  LaunchTimer(const engine::Launch& launch, const Modules& modules,
              const std::map<engine::BufferId, std::byte*>& addresses, std::vector<std::int64_t> values,
              std::uint32_t* fault_word);

  void run(CUstream stream) const { bind().launch(stream, false); }

  /// The time that each adds to a graph of such launches, one after another. `expected` sets the graph's length.
  double microseconds(const Gpu& gpu, CUstream stream, double expected) const;

 private:
  BoundLaunch bind() const { return {spec_, function_, buffers_, values_, fault_word_}; }

  LaunchSpec spec_;
  Module module_;
  CUfunction function_;
  std::vector<std::byte*> buffers_;
  std::vector<std::int64_t> values_;
  std::uint32_t* fault_word_;
};

}  // namespace snugrt::cuda
